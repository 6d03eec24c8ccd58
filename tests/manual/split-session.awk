# Splits a Markdown page into the steps of its session, as files in the folder `steps`:
#   N.line     where the step is on the page
#   N.command  what follows "$ " in a console block, with the lines that continue it
#   N.shown    the lines up to the next command
#   N.typed    those of them that follow the guest's prompt
#   N.name     for any other block that begins with a comment such as "# site.toml", that name
#   N.content  and the whole block

function begin_step() {
  step = sprintf("%s/%03d", steps, ++count)
  add("line", FNR)
}

function add(part, text,    file) {
  file = step "." part
  print text >>file
  close(file)
}

/^```/ {
  in_block = !in_block
  is_console = $0 == "```console"
  first_line = FNR + 1
  step = ""
  next
}

!in_block { next }

is_console && (continues || /^\$ /) {
  if (!continues) begin_step()
  add("command", continues ? $0 : substr($0, 3))
  continues = /\\$/
  next
}

is_console && step == "" {
  printf "%s:%d: output without a command\n", FILENAME, FNR
  exit 1
}

is_console {
  add("shown", $0)
  if (/^guest# /) add("typed", substr($0, 8))
  next
}

FNR == first_line && /^(#|\/\/) [a-z_-]+\.[a-z]+$/ {
  begin_step()
  add("name", $2)
}

step != "" { add("content", $0) }
