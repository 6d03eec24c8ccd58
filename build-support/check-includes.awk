# The rules behind check-includes.sh, which describes them.

function room_of(path, parts) {
  split(path, parts, "/")
  return parts[1] == "sva" ? "monitors" : parts[1]
}

# A policy's folder, whatever lies below it.
function folder_of(path) {
  match(path, /^[^\/]*\/([^\/]*\/)?/)
  return substr(path, 1, RLENGTH)
}

function complain(i, why) {
  printf "%s:%d: including %s: %s\n", file[i], line[i], header[i], why
  status = 1
}

# Bochs's headers are those that are quoted but not ours.
function is_foreign(i) {
  return header[i] ~ /^(llvm|llvm-c|clang)\// || header[i] ~ /^(bochs\.h|cpu\/)/ ||
         (quoted[i] && !(room_of(header[i]) in rank) && room_of(file[i]) == "cpu-model" &&
          header[i] !~ /^tests\//) ||
         header[i] in exposes_foreign
}

# The board only joins devices to the gates, and the screen's own memory lies in RAM.
function is_device(path) {
  return path ~ /^emulator\/devices\// && path !~ /^emulator\/devices\/(board|vga_text)\./
}

function judge(i, is_test, from, to) {
  is_test = file[i] ~ /^tests\//
  from = room_of(is_test ? substr(file[i], 7) : file[i])
  to = room_of(header[i])
  if (header[i] ~ /(^|\/)\.\.?\//) {
    complain(i, "write the path from the top")
  } else if (is_foreign(i)) {
    if (from != "cpu-model") complain(i, "Bochs and LLVM stay inside cpu-model/")
  } else if (to == "tests") {
    if (!is_test) complain(i, "only tests may include tests")
  } else if (to in rank) {
    if (file[i] ~ /^monitors\/sva\//) {
      if (header[i] !~ /^sva\//) complain(i, "the public header must stand alone")
    } else if (from == "policies" && !is_test) {
      if (header[i] !~ /^sva\// && index(header[i], folder_of(file[i])) != 1)
        complain(i, "a policy may include only sva/ and its own folder")
    } else if (is_device(file[i]) && header[i] ~ /^emulator\/(memory\/(gate|ram)|machine)\.h$/) {
      complain(i, "a device reaches memory only by DMA")
    } else if (from in rank && rank[to] > rank[from]) {
      complain(i, from "/ lies below " to "/")
    }
  }
}

BEGIN {
  rooms = split("cpu-model emulator monitors policies tools", names, " ")
  for (i = 1; i <= rooms; i++) rank[names[i]] = i
}

match($0, /^[ \t]*#[ \t]*include[ \t]*["<]/) {
  count++
  file[count] = FILENAME
  line[count] = FNR
  quoted[count] = substr($0, RLENGTH, 1) == "\""
  header[count] = substr($0, RLENGTH + 1)
  sub(/[">].*/, "", header[count])
}

END {
  do {
    spread = 0
    for (i = 1; i <= count; i++) {
      if (room_of(file[i]) == "cpu-model" && !(file[i] in exposes_foreign) && is_foreign(i))
        spread = exposes_foreign[file[i]] = 1
    }
  } while (spread)
  for (i = 1; i <= count; i++) judge(i)
  exit status
}
