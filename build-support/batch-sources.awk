# Reads lines of "SOURCE OBJECT FLAGS", and prints lines of "SOURCE,SOURCE,... FLAGS": sources that
# can probably be read as one translation unit, because they have the same room and flags and declare
# no name twice. clang-tidy spends most of its time in headers, and a batch pays for those once.

# Fills `names` with what the file declares at the left margin.
function read_names(file, names,    line) {
  split("", names)
  while ((getline line < file) > 0) {
    if (line !~ /^[a-zA-Z[]/ || line ~ /^(TEST|namespace|template|using [a-z_]+::)/) continue
    sub(/ (final )?: .*/, " {", line)
    sub(/\(.*/, "(", line)
    if (match(line, /[ *&][A-Za-z_][A-Za-z0-9_]*( final)? ?[=({]/)) {
      line = substr(line, RSTART + 1, RLENGTH - 1)
      sub(/[^A-Za-z0-9_].*/, "", line)
      names[line]
    }
  }
  close(file)
}

function fits(batch, names,    name) {
  for (name in names) if ((batch, name) in declared) return 0
  return size[batch] < 12
}

{
  source = $1
  $1 = $2 = ""
  room = source
  sub(/\/.*/, "", room)
  if (room == "tests" && match(source, /^tests\/[^\/]*/)) room = substr(source, 1, RLENGTH)
  read_names(source, names)
  for (batch = 1; batch <= batches; ++batch) if (key[batch] == room $0 && fits(batch, names)) break
  if (batch > batches) {
    key[++batches] = room $0
    flags[batch] = $0
  }
  members[batch] = members[batch] (size[batch]++ ? "," : "") source
  for (name in names) declared[batch, name]
}

END { for (batch = 1; batch <= batches; ++batch) print members[batch] flags[batch] }
