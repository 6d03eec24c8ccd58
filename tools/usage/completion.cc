#include "tools/usage/completion.h"

#include <fmt/core.h>

#include <string_view>

#include "tools/text.h"

namespace tools {
namespace {

constexpr std::string_view kBashStart =
    R"sh(# Completion of sva-emu for bash, from `sva-emu print bash-completion`.
_sva_emu() {
  local current=$2 previous=$3 command='' options='' words='' paths='' demos='' listed=''
  ((COMP_CWORD > 1)) && [[ ${COMP_WORDS[1]} != -* ]] && command=${COMP_WORDS[1]}
  # Bash breaks --option=value into three words.
  [[ $previous != = ]] || previous=${COMP_WORDS[COMP_CWORD - 2]}
  case $command in
)sh";

constexpr std::string_view kBashEnd = R"sh(  esac
  if [[ -n $options && $current == -* ]]; then
    words=$options paths='' demos=''
  fi
  if [[ -n $demos ]]; then
    words=$("${1/#\~/$HOME}" demo --list 2>/dev/null | cut -d ' ' -f 1)
  fi
  if [[ -n $words && $current == *,* ]]; then
    listed=${current%,*}, current=${current##*,}
  fi
  mapfile -t COMPREPLY < <(compgen -P "$listed" -W "$words" -- "$current")
  if [[ -n $paths ]]; then
    compopt -o filenames 2>/dev/null
    mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(compgen -P "$listed" -A "$paths" -- "$current")
  fi
}
complete -F _sva_emu sva-emu
)sh";

constexpr std::string_view kZshStart = R"sh(#compdef sva-emu
# Completion of sva-emu for zsh, from `sva-emu print zsh-completion`.
local program=${words[1]/#\~/$HOME} command=
local -a commands
if ((CURRENT > 2)) && [[ $words[2] != -* ]]; then
  command=$words[2]
  shift words
  ((CURRENT--))
fi
)sh";

std::string bash_assignments(const Candidates& candidates) {
  std::string text;
  if (!candidates.words.empty()) text += "words=" + for_shell(join(candidates.words, " ")) + " ";
  if (candidates.files) text += "paths=file ";
  if (candidates.folders) text += "paths=directory ";
  if (candidates.demos) text += "demos=yes ";
  return text;
}

std::string zsh_action(const Candidates& candidates) {
  const std::string words = join(candidates.words, " ");
  if (candidates.demos) return "{compadd -- ${${(f)\"$($program demo --list)\"}%% *}}";
  if (candidates.files && !words.empty()) {
    return fmt::format("{{compset -P \"*,\"; compadd -- {}; _files}}", words);
  }
  if (!words.empty()) return "(" + words + ")";
  return candidates.files ? "_files" : candidates.folders ? "_files -/" : " ";
}

// For a description or a value's name in a specification of _arguments.
std::string for_zsh(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    if (std::string_view("\\[]:").find(c) != std::string_view::npos) escaped += '\\';
    escaped += c;
  }
  return escaped;
}

}  // namespace

std::string bash_completion(std::span<const Usage> usages, const CandidatesFor& candidates_for) {
  std::vector<std::string> commands;
  for (const Usage& usage : usages.subspan(1)) commands.push_back(usage.command);

  std::string script(kBashStart);
  for (const Usage& usage : usages) {
    script += fmt::format("    '{}')\n      case $previous in\n", usage.command);
    std::vector<std::string> names;
    for (const OptionUsage& option : usage.options) {
      names.insert(names.end(), option.names.begin(), option.names.end());
      if (option.value.empty()) continue;
      script += fmt::format("        {}) {};;\n", join(option.names, " | "),
                            bash_assignments(candidates_for(usage, &option)));
    }
    const std::string operands =
        usage.command.empty()
            ? fmt::format("&& ((COMP_CWORD == 1)) && {}", bash_assignments({.words = commands}))
        : usage.operand.empty() ? ""
                                : bash_assignments(candidates_for(usage, nullptr));
    script +=
        fmt::format("        *) options='{}' {};;\n      esac ;;\n", join(names, " "), operands);
  }
  return script.append(kBashEnd);
}

std::string zsh_completion(std::span<const Usage> usages, const CandidatesFor& candidates_for) {
  std::string script = std::string(kZshStart) + "commands=(\n";
  for (const Usage& usage : usages.subspan(1)) {
    script += fmt::format("  {}\n", for_shell(usage.command + ":" + usage.summary));
  }
  script += ")\ncase $command in\n";
  for (const Usage& usage : usages) {
    script += fmt::format("  '{}')\n", usage.command);
    if (usage.command.empty()) {
      script += "    ((CURRENT == 2)) && _describe command commands && return\n";
    }
    script += "    _arguments -S";
    const auto add = [&](const std::string& text) { script += " \\\n      " + for_shell(text); };
    for (const OptionUsage& option : usage.options) {
      const std::string value = option.value.empty()
                                    ? ""
                                    : fmt::format(":{}:{}", for_zsh(option.value),
                                                  zsh_action(candidates_for(usage, &option)));
      for (const std::string& name : option.names) {
        const char* joiner = value.empty() ? "" : name.starts_with("--") ? "=" : "+";
        add(fmt::format("*{}{}[{}]{}", name, joiner, for_zsh(option.help), value));
      }
    }
    if (!usage.operand.empty()) {
      add(fmt::format("*:{}:{}", usage.operand, zsh_action(candidates_for(usage, nullptr))));
    }
    script += " ;;\n";
  }
  return script + "esac\n";
}

}  // namespace tools
