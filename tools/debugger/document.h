// What `explain` has to say, before it is laid out for a terminal or for a page. All of its text is
// raw, and may be the guest's: whoever lays it out makes it harmless.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tools::debugger {

struct Row {
  std::vector<std::string> cells;
  bool marked = false;
};

struct Section {
  std::string heading = {};  // empty if it goes on from the section before
  std::string text = {};
  std::vector<Row> rows = {};
};

using Document = std::vector<Section>;

std::string as_text(const Document& document);
std::string as_html(const Document& document);

// Any bytes as one line of text, for an element or an attribute.
std::string for_html(std::string_view text);

}  // namespace tools::debugger
