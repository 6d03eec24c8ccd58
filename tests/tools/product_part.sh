#!/bin/sh
# Runs the part of product-test that this file is named after, so that the parts run side by side.
demos='DemoGuest.EveryDemo*'
guests='Appraisal.*:Measuring.*:SignedGuest.*'
case $0 in
  *-demos.sh) filter=$demos ;;
  *-guests.sh) filter=$guests ;;
  *) filter="-$demos:$guests" ;;
esac
exec tests/tools/product-test --gtest_filter="$filter"
