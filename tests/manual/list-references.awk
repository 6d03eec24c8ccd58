# Lists what Markdown pages define and refer to, as lines of "PAGE LINE KIND NAME".
#   anchor   of a heading                 link     a relative one, with any anchor
#   command  of sva-emu                   option   "COMMAND --name", or "any --name" by itself
#   demo     an operand of sva-emu demo   target   of make
#   path     in the source or build tree

function emit(kind, name) { print page, first_line, kind, name }

# As GitHub makes them.
function emit_anchor(heading) {
  sub(/^#+ +/, "", heading)
  gsub(/\]\([^)]*\)/, "", heading)
  heading = tolower(heading)
  gsub(/[^a-z0-9_ -]/, "", heading)
  gsub(/ /, "-", heading)
  emit("anchor", heading (uses[page, heading]++ ? "-" (uses[page, heading] - 1) : ""))
}

function option_in(word) { return match(word, /^--?[a-z][a-z0-9-]*/) ? substr(word, 1, RLENGTH) : "" }

function scan_sva_emu(words, i, count,    command, has_options) {
  command = "run"
  if (words[i] ~ /^[a-z][a-z-]*$/) emit("command", command = words[i++])
  for (; i <= count; i++) {
    if (option_in(words[i]) != "") {
      emit("option", command " " option_in(words[i]))
      has_options = 1
    } else if (command == "demo" && !has_options && words[i] ~ /^[a-z][a-z0-9-]*$/) {
      emit("demo", words[i])
    }
  }
}

function scan_make(words, i, count) {
  for (; i <= count; i++) {
    if (words[i] == "-C") i++
    else if (words[i] ~ /^[a-z][a-z0-9-]*$/) emit("target", words[i])
  }
}

function scan_command(text,    words, count, i) {
  count = split(text, words, " ")
  for (i = 1; i <= count; i++) {
    if (words[i] ~ source_path && words[i] !~ /[A-Z][A-Z]/) emit("path", words[i])
  }
  for (i = 1; i < count && words[i] ~ /^(\$|sudo|[A-Z_]+=.*)$/; i++) continue
  if (words[i] == "make") return scan_make(words, i + 1, count)
  for (; i < count; i++) {
    if (words[i] ~ /^(\.\/|.*(build|bin)\/)?sva-emu$/) return scan_sva_emu(words, i + 1, count)
  }
}

function scan_code(text,    commands, count, i) {
  gsub(/'[^']*'|"[^"]*"/, "QUOTED", text)
  sub(/(^| )#.*/, "", text)
  count = split(text, commands, /[|;&()]/)
  for (i = 1; i <= count; i++) scan_command(commands[i])
}

function scan_span(text,    words, count, i) {
  if (text !~ /^--[a-z]/) return scan_code(text)
  count = split(text, words, " ")
  for (i = 1; i <= count; i++) {
    if (words[i] ~ /^--[a-z]/) emit("option", "any " option_in(words[i]))
  }
}

# Spans and links may be broken over the lines of a paragraph.
function end_paragraph(    parts, count, i, prose, target) {
  count = split(paragraph, parts, "`")
  for (i = 1; i <= count; i++) {
    if (i % 2 == 0) scan_span(parts[i])
    else prose = prose parts[i]
  }
  while (match(prose, /\]\([^)]*\)/)) {
    target = substr(prose, RSTART + 2, RLENGTH - 3)
    prose = substr(prose, RSTART + RLENGTH)
    if (target !~ /^[a-z]+:/) emit("link", target)
  }
  paragraph = ""
}

BEGIN {
  rooms = "cpu-model|emulator|monitors|policies|tools"
  source_path = "^(" rooms "|build-support|docs|guest-images|packaging|tests)/[A-Za-z0-9_./-]*$"
}

FNR == 1 || /^(```|#|\||- |$)/ { end_paragraph() }

{
  page = FILENAME
  if (paragraph == "" && code == "") first_line = FNR
}

/^```/ {
  in_block = !in_block
  has_commands = /^```(sh|console|text)?$/
  next
}

in_block || (paragraph == "" && /^    /) {
  code = code $0
  if (sub(/\\$/, "", code)) next
  if (!in_block || has_commands) scan_code(code)
  code = ""
  next
}

/^#/ { emit_anchor($0) }

/./ { paragraph = paragraph " " $0 }

END { end_paragraph() }
