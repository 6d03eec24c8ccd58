// Strict reading of TOML files. Every failure is an InputError that names the file and the line.
#pragma once

#include <toml++/toml.h>

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "emulator/input_error.h"

namespace tools::toml_reading {

using Value = const toml::node&;
using KeyReaders = std::map<std::string, std::function<void(Value)>>;
// What to say of a key that belongs elsewhere; nothing for one that is just unknown.
using KeyHint = std::function<std::string(const std::string& key)>;

// An error that already names its file and line.
class PlacedError : public emulator::InputError {
 public:
  PlacedError(const toml::source_region& where, std::string_view problem);
};

// `what` is such as "a test case".
toml::table parse_file(const std::filesystem::path& file, std::string_view what);

// Readers throw a bare InputError, and these two say where the value is.
void read_placed(const toml::key& key, const std::function<void()>& read);
void read_table(Value node, const KeyReaders& readers, const KeyHint& hint);

// One item will do for a list of them.
void for_each_item(Value node, const std::function<void(Value)>& read);
const toml::table& table(Value node);
std::string text(Value node);
std::vector<std::string> texts(Value node);
// As text, for the parsers that the command line uses.
std::string number(Value node);
bool boolean(Value node);

}  // namespace tools::toml_reading
