#include "tools/usage/man_page.h"

#include <fmt/core.h>

#include <string_view>

#include "tools/text.h"

namespace tools {
namespace {

constexpr std::string_view kClosingSections = R"(.SH ENVIRONMENT
.TP
.B XDG_CACHE_HOME
Compiled code and unpacked images are kept in its folder \fIsva\-emu\fR.
The default is \fI\(ti/.cache\fR.
.TP
.B XDG_STATE_HOME
The machine key and the records of private files are kept in its folder \fIsva\-emu\fR.
The default is \fI\(ti/.local/state\fR.
.TP
.B TMPDIR
Where a run keeps the guest's disk writes and its other temporary files.
.TP
.BR SVA_EMU_BOOTS ", " SVA_EMU_REPLAY
Defaults for \fB\-\-boots\fR and, if it is 1, \fB\-\-replay\fR.
.SH EXAMPLES
Watch an attack, unprotected and protected, and ask how it came about:
.PP
.EX
sva\-emu demo
sva\-emu explain sva\-emu.db 1
.EE
.PP
Start a project that builds a kernel module and tests it:
.PP
.EX
cp \-R "$(sva\-emu print data\-folder)/template" mine
make \-C mine check
.EE
.SH SEE ALSO
The manual begins with \fIshare/doc/sva\-emu/README.md\fR, under the prefix that holds the program.
)";

// One line of plain text.
std::string for_roff(std::string_view text) {
  std::string roff = text.starts_with('.') ? "\\&" : "";
  for (const char c : text) {
    roff += c == '\\'   ? "\\e"
            : c == '-'  ? "\\-"
            : c == '\'' ? "\\(aq"
            : c == '`'  ? "\\(ga"
                        : std::string(1, c);
  }
  return roff;
}

// A footer's indented lines are a table or examples, and the others are prose.
std::string roff_of_footer(std::string_view footer) {
  std::string roff = footer.empty() ? "" : ".PP\n";
  for (const std::string& line : split(footer, '\n')) {
    const std::string_view text = trim(line);
    if (const std::size_t gap = text.find("  "); line.starts_with(' ') && gap != text.npos) {
      roff += fmt::format(".TP\n\\fB{}\\fR\n{}\n", for_roff(text.substr(0, gap)),
                          for_roff(trim(text.substr(gap))));
    } else if (line.starts_with(' ')) {
      roff += fmt::format(".IP\n{}\n", for_roff(text));
    } else if (!footer.empty()) {
      roff += text.empty() ? ".PP\n" : for_roff(text) + "\n";
    }
  }
  return roff.starts_with(".PP\n.TP") ? roff.substr(4) : roff;
}

std::string roff_synopsis(const Usage& usage) {
  return fmt::format("\\fBsva\\-emu{}\\fR [\\fIOPTION\\fR...]{}\n",
                     usage.command.empty() ? "" : " " + for_roff(usage.command),
                     usage.operand.empty() ? "" : " \\fI" + for_roff(usage.operand) + "\\fR");
}

std::string roff_of_arguments(const Usage& usage) {
  std::string roff;
  if (!usage.operand.empty()) {
    roff +=
        fmt::format(".TP\n\\fI{}\\fR\n{}\n", for_roff(usage.operand), for_roff(usage.operand_help));
  }
  for (const OptionUsage& option : usage.options) {
    roff += fmt::format(".TP\n\\fB{}\\fR{}\n{}\n", for_roff(join(option.names, ", ")),
                        option.value.empty() ? "" : " \\fI" + for_roff(option.value) + "\\fR",
                        for_roff(option.help));
  }
  return roff + roff_of_footer(usage.footer);
}

}  // namespace

std::string man_page(std::span<const Usage> usages) {
  std::string roff = ".TH SVA\\-EMU 1 \"\" \"" PACKAGE_STRING
                     "\"\n.nh\n.ad l\n.SH NAME\n"
                     "sva\\-emu \\- run an x86\\-64 guest under security policies\n.SH SYNOPSIS\n";
  for (const Usage& usage : usages) {
    roff += (usage.command.empty() ? "" : ".br\n") + roff_synopsis(usage);
  }
  roff += fmt::format(".SH DESCRIPTION\n{}\n.SH OPTIONS\n{}.SH COMMANDS\n",
                      for_roff(usages.front().description), roff_of_arguments(usages.front()));
  for (const Usage& usage : usages.subspan(1)) {
    roff += fmt::format(".SS sva\\-emu {}\n{}\n{}", for_roff(usage.command),
                        for_roff(usage.description), roff_of_arguments(usage));
  }
  return roff.append(kClosingSections);
}

}  // namespace tools
