#include "tools/routing/hosts.h"

#include <fmt/core.h>

#include <utility>

#include "emulator/input_error.h"
#include "policies/routing/routing.h"
#include "tools/output.h"
#include "tools/routing/file_records.h"
#include "tools/routing/host_sockets.h"
#include "tools/routing/trusted_terminal.h"

namespace tools {
namespace {

using emulator::JournalEntry;
using policies::routing::Request;
using enum Request::Kind;

class LiveHost final : public policies::routing::Host {
 public:
  LiveHost(const RunSettings& settings, const emulator::Machine& machine,
           std::function<void(std::string)> record)
      : machine_(machine),
        record_(std::move(record)),
        state_(settings.state),
        forgets_writes_((!settings.machine.guest.empty() || !settings.machine.disks.empty()) &&
                        !settings.machine.disk_options.write_through),
        terminal_(settings.routing.terminal),
        sockets_(settings.routing.host_ports) {}

  std::string ask(const Request& request) override {
    std::string answer = serve(request);
    if (!answer.empty()) {
      record_(std::string(emulator::as_text(emulator::bytes_of(request.number))) + answer);
    }
    return answer;
  }
  std::chrono::nanoseconds now() const override { return machine_.now(); }

 private:
  std::string serve(const Request& request) {
    switch (request.kind) {
      case kLookUp:
      case kKeep:
        return serve_record(request);
      case kTyped:
        return terminal_ ? terminal_->typed() : "";
      case kWindowSize:
        return terminal_ ? terminal_->window_size() : "";
      case kShow:
        if (terminal_) terminal_->show(request.bytes);
        return "";
      default:
        return sockets_.ask(request);
    }
  }

  std::string serve_record(const Request& request) {
    try {
      const FileRecords records(state_);
      if (request.kind == kLookUp) return records.look_up(request.name).text();
      records.keep(request.name, FileRecords::Record::parse(request.bytes).value());
      if (std::exchange(forgets_writes_, false)) {
        start_line();
        say(fmt::format(
            "warning: --state now has the new {}, but without --write-through no disk image "
            "will; the old one will count as a rollback",
            request.name));
      }
      return "";
    } catch (const emulator::InputError& error) {
      if (std::exchange(last_error_, error.what()) != error.what()) {
        start_line();
        say(fmt::format("warning: the private file {} fails: {}", request.name, error.what()));
      }
      return std::string(Request::kFailed);
    }
  }

  const emulator::Machine& machine_;
  std::function<void(std::string)> record_;
  std::filesystem::path state_;
  bool forgets_writes_;  // and the user has yet to be told
  std::shared_ptr<TrustedTerminal> terminal_;
  HostSockets sockets_;
  std::string last_error_;
};

}  // namespace

void give_host(monitors::MonitorOptions& options, const RunSettings& settings,
               const std::shared_ptr<policies::routing::Host>& host) {
  for (sva::PolicyDefinition& policy : options.policies) {
    if (policy.name == "routing") policy = policies::call_routing(settings.routing.routes, host);
  }
}

void give_live_host(monitors::MonitorOptions& options, const RunSettings& settings,
                    const emulator::Machine& machine, std::function<void(std::string)> record) {
  give_host(options, settings, std::make_shared<LiveHost>(settings, machine, std::move(record)));
}

RecordedHost::RecordedHost(std::vector<JournalEntry>& journal) {
  std::erase_if(journal, [this](const JournalEntry& entry) {
    if (entry.kind != JournalEntry::Kind::kHostAnswer) return false;
    if (const auto number =
            emulator::read_at<std::uint64_t>(emulator::text_bytes(entry.bytes), 0)) {
      answers_[*number] = entry.bytes.substr(sizeof *number);
    }
    return true;
  });
}

std::string RecordedHost::ask(const Request& request) {
  const auto answer = answers_.find(request.number);
  return answer == answers_.end() ? "" : answer->second;
}

}  // namespace tools
