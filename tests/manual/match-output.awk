# Usage: awk -f match-output.awk SHOWN STDOUT STDERR
# Succeeds if a page shows what a command printed. A line of "..." stands for any lines, and "..."
# within one for any text. The two streams may be mixed in any way, as on a terminal.

# Hides what differs between runs and kernels. Other numbers must be equal.
function plain(text) {
  gsub(/\033\[[0-9;?]*[A-Za-z]|\r/, "", text)
  gsub(/0x[0-9a-f]+/, "ADDRESS", text)
  gsub(long_hex, "HEX", text)
  gsub(/[0-9]+(,[0-9][0-9][0-9])+/, "COUNT", text)
  gsub(/pid [0-9]+/, "PID", text)
  gsub(/[ \t]+/, " ", text)
  gsub(/^ | $/, "", text)
  return text
}

function fits(pattern, text,    parts, count, i, at) {
  count = split(pattern, parts, /\.\.\./)
  if (count == 1) return pattern == text
  if (substr(text, 1, length(parts[1])) != parts[1]) return 0
  text = substr(text, length(parts[1]) + 1)
  for (i = 2; i < count; i++) {
    if (!(at = index(text, parts[i]))) return 0
    text = substr(text, at + length(parts[i]))
  }
  return substr(text, length(text) - length(parts[count]) + 1) == parts[count]
}

# Whether the shown lines from `row` on account for stdout from line `out` and stderr from `err`.
# A stream may skip lines if a "..." has come since its last one.
function accounts(row, out, err, out_skips, err_skips,    pattern, i) {
  if (row > furthest) furthest = row
  if (row > size[SHOWN]) return (out_skips || out > size[OUT]) && (err_skips || err > size[ERR])
  pattern = line[SHOWN, row]
  if (pattern == "...") return accounts(row + 1, out, err, 1, 1)
  for (i = out; i <= size[OUT] && (i == out || out_skips); i++) {
    if (fits(pattern, line[OUT, i]) && accounts(row + 1, i + 1, err, 0, err_skips)) return 1
  }
  for (i = err; i <= size[ERR] && (i == err || err_skips); i++) {
    if (fits(pattern, line[ERR, i]) && accounts(row + 1, out, i + 1, out_skips, 0)) return 1
  }
  return 0
}

BEGIN {
  SHOWN = 1; OUT = 2; ERR = 3
  for (i = 0; i < 16; i++) long_hex = long_hex "[0-9a-f]"
  long_hex = long_hex "+"
  for (file = SHOWN; file <= ERR; file++) {
    while ((getline text <ARGV[file]) > 0) {
      if (plain(text) == "") continue
      line[file, ++size[file]] = plain(text)
      if (file == SHOWN) as_written[size[file]] = text
    }
  }
  if (accounts(1, 1, 1, 0, 0)) exit 0
  if (furthest > size[SHOWN]) print "it printed more than the page shows"
  else print "it did not print, in its place: " as_written[furthest]
  exit 1
}
