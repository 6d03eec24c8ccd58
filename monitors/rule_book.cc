#include "monitors/rule_book.h"

#include <fmt/core.h>

#include <algorithm>

namespace monitors {
namespace {

using Kind = Relaxation::Kind;

std::string_view up_to(std::string_view text, char end) {
  return text.substr(0, text.find(end));
}

// Linux knows some-driver.ko as some_driver, and FreeBSD by the name of the file.
std::string plain_module_name(std::string_view name) {
  constexpr std::string_view kSuffix = ".ko";
  std::string plain(name.substr(0, name.size() - (name.ends_with(kSuffix) ? kSuffix.size() : 0)));
  std::ranges::replace(plain, '-', '_');
  return plain;
}

bool names(std::string_view wanted, const std::optional<Symbol>& symbol, sva::Virtual address) {
  return symbol && (wanted == symbol->name ||
                    wanted == symbol_with_offset(symbol->name, address - symbol->address));
}

// The map says whose code it is. A module's symbols are the guest's to forge, so they can only
// narrow an exception that already names the module.
bool covers(const Relaxation& exception, sva::Virtual address, const GuestOs& os) {
  if (!can_be_excepted(os, address)) {
    return false;
  }
  const Region& region = *os.map().region_at(address);
  if (region.origin == sva::CodeOrigin::kImage) {
    return exception.module.empty() &&
           names(exception.symbol, os.kernel().symbols().around(address), address);
  }
  if (exception.module.empty() ||
      plain_module_name(exception.module) != plain_module_name(region.name)) {
    return false;
  }
  if (exception.symbol.empty()) {
    return true;
  }
  const auto place = os.place_in_module(address);
  return place && names(exception.symbol, place->symbol, address);
}

}  // namespace

RuleBook::RuleBook(const std::vector<Relaxation>& relaxations, Action strictest)
    : strictest_(strictest) {
  for (const Relaxation& relaxation : relaxations) {
    uses_.push_back({.relaxation = relaxation});
  }
}

std::optional<Action> RuleBook::judge(const sva::Violation& report, sva::Virtual rip,
                                      const GuestOs& os) {
  RelaxationUse* of_whole_rule = nullptr;
  for (RelaxationUse& use : uses_) {
    const Relaxation& relaxation = use.relaxation;
    if (relaxation.rule != report.rule) {
      continue;
    }
    if (relaxation.kind != Kind::kException) {
      of_whole_rule = &use;
    } else if (covers(relaxation, rip, os) ||
               (report.on_behalf_of && covers(relaxation, *report.on_behalf_of, os))) {
      ++use.count;
      return std::nullopt;
    }
  }
  if (of_whole_rule == nullptr) {
    return strictest_;
  }
  ++of_whole_rule->count;
  return of_whole_rule->relaxation.kind == Kind::kOff ? std::nullopt
                                                      : std::optional(Action::kAudited);
}

bool RuleBook::is_off(std::string_view rule) const {
  return std::ranges::any_of(uses_, [rule](const RelaxationUse& use) {
    return use.relaxation.kind == Kind::kOff && use.relaxation.rule == up_to(rule, ' ');
  });
}

std::string RuleBook::terms() const {
  std::string text = std::to_string(static_cast<int>(strictest_));
  for (const RelaxationUse& use : uses_) {
    const Relaxation& relaxation = use.relaxation;
    text += fmt::format("\n{} {} {} {}", relaxation.rule, static_cast<int>(relaxation.kind),
                        relaxation.symbol, relaxation.module);
  }
  return text;
}

std::vector<std::string> RuleBook::warnings(const GuestOs& os) const {
  std::vector<std::string> all;
  for (const RelaxationUse& use : uses_) {
    const Relaxation& exception = use.relaxation;
    const std::string_view name = up_to(exception.symbol, '+');
    if (exception.kind == Kind::kException && exception.module.empty() && !os.symbol(name)) {
      all.push_back(fmt::format(
          "an exception to {} names {}, which the kernel does not have; a module's symbol needs "
          "its module too",
          exception.rule, name));
    }
  }
  return all;
}

bool can_be_excepted(const GuestOs& os, sva::Virtual address) {
  const Region* region = os.map().region_at(address);
  return region != nullptr && region->type == sva::FrameType::kCode &&
         region->origin != sva::CodeOrigin::kGenerated;
}

}  // namespace monitors
