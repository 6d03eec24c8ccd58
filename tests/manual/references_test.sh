#!/bin/sh
# All that the manual names or links to exists.
here=$(dirname "$0")
exec "$here/check-references.sh" "$here/../.." .
