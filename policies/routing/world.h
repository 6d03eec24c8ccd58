// What the private OS keeps: descriptors, and the files, sockets and terminal behind them.
//
// Every private descriptor has a real one behind it, so the kernel hands out all numbers. The
// public ones are followed too, so that it cannot give one number to two things.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "policies/routing/host.h"
#include "policies/routing/line_discipline.h"
#include "policies/routing/routes.h"
#include "sva/routing.h"

namespace policies::routing {

template <typename T>
struct Id {
  std::uint64_t value = 0;  // 0 for none

  auto operator<=>(const Id&) const = default;
};

// Whole, and in the clear, for as long as it is open.
struct File {
  std::string path = {};  // empty once it has no name
  std::string contents = {};
  std::uint64_t changes = 0;
  std::uint64_t stored_changes = 0;
  std::vector<std::uint64_t> changers = {};  // the numbers of their tables, since it was stored
  std::uint64_t storer = 0;                  // the serial number of the call that is storing it
  std::uint64_t holders = 0;

  bool is_unsaved() const { return changes != stored_changes && !path.empty(); }
  void visit(sva::StateVisitor& visitor);
};

struct Connection {
  struct End {
    std::string address = {};  // a struct sockaddr
    std::string inbox = {};
    std::uint64_t events = 0;  // counts what could make it ready
    bool has_sent_all = false;
    bool is_closed = false;

    void visit(sva::StateVisitor& visitor);
  };

  std::array<End, 2> ends = {};  // that which connected, and that which accepts
  bool leads_to_host = false;

  void visit(sva::StateVisitor& visitor);
};

struct Description;

// What an epoll descriptor watches.
struct Interest {
  Id<Description> description = {};
  std::int32_t descriptor = 0;
  std::uint32_t events = 0;
  std::uint64_t data = 0;
  std::uint64_t reported_at = 0;  // for edge triggering
  std::uint32_t is_known_to_kernel = 0;
  std::uint32_t is_spent = 0;
};

// What descriptors share after a dup or a fork.
struct Description {
  enum class Kind : std::uint8_t {
    kPublic,
    kFile,
    kFolder,    // whose name is a private one
    kWithheld,  // private, but not for this program
    kTerminal,
    kBound,
    kListening,
    kConnected,
  };

  Kind kind = Kind::kPublic;
  std::string name = {};  // a path or a socket's name, if it is known
  Methods methods = {};
  std::uint32_t flags = 0;  // of open
  std::uint64_t offset = 0;
  Id<File> file = {};
  bool can_store = false;  // the real descriptor is open for writing
  std::uint32_t socket_type = 0;
  std::string address = {};  // that it is bound to
  Id<Connection> connection = {};
  std::uint32_t end = 0;
  std::vector<Id<Connection>> backlog = {};
  std::uint64_t events = 0;
  std::vector<Interest> interests = {};
  std::uint64_t holders = 0;

  bool is_private() const { return kind != Kind::kPublic; }
  bool is_socket() const { return kind >= Kind::kBound; }
  // The kernel cannot tell when it is ready.
  bool is_stream() const { return kind >= Kind::kTerminal; }
  bool is_writable() const;
  void visit(sva::StateVisitor& visitor);
};

struct Descriptor {
  Id<Description> description = {};
  std::uint32_t closes_on_exec = 0;
  std::uint32_t is_assumed = 0;  // to be open, as no call of the program's was seen to make it
  mutable Description* found = nullptr;  // only saves looking it up again

  void visit(sva::StateVisitor& visitor);
};

// What the threads of a program usually share.
struct Table {
  std::map<std::int32_t, Descriptor> descriptors = {};
  std::vector<std::int32_t> doubtful = {};  // assumed to be open, and then given out again
  std::string root = {};                    // after a chroot. All other paths here begin with it
  std::string folder = {};                  // empty until it is known
  std::uint64_t number = 0;
  std::uint64_t last_spawn = 0;  // a number of World's, from when one last began
  std::uint64_t restarting = 0;  // a bit for each signal with SA_RESTART
  std::uint64_t holders = 0;

  void visit(sva::StateVisitor& visitor);
};

struct Process {
  std::vector<std::uint32_t> sections = {};
  // Those that are for its program, but not as it was started.
  std::vector<std::uint32_t> refused_sections = {};
  std::string objection = {};
  bool has_streams = false;  // its routes name sockets or the terminal
  bool has_terminal = false;
  std::vector<sva::Virtual> spare_rooms = {};  // see Call::room

  void visit(sva::StateVisitor& visitor);
};

class World {
 public:
  explicit World(Host& host) : host_(host) {}

  std::string ask(Request request);
  std::int64_t now() const { return host_.now().count(); }
  std::uint64_t next_number() { return ++numbers_used_; }

  template <typename T>
  Id<T> add(std::map<Id<T>, T>& all, T value) {
    return all.emplace_hint(all.end(), Id<T>{next_number()}, std::move(value))->first;
  }

  // Each gives null if there is none.
  Description* find(const Table& table, std::int32_t descriptor);
  File* open_file(const std::string& path);

  // In place of what had that number.
  void install(Table& table, std::int32_t descriptor, Descriptor entry);
  Description& install(Table& table, std::int32_t descriptor, Description description,
                       bool closes_on_exec);
  Description& assume(Table& table, std::int32_t descriptor);
  void close(Table& table, std::int32_t descriptor);
  // The copy has one holder.
  Id<Table> copy(const Table& table);
  void release(Id<Table> table);

  void visit(sva::StateVisitor& visitor);

  std::map<sva::Owner, Process> processes;
  std::map<Id<Table>, Table> tables;
  std::map<Id<Description>, Description> descriptions;
  std::map<Id<File>, File> files;
  std::map<Id<Connection>, Connection> connections;
  LineDiscipline terminal;
  std::uint64_t terminal_events = 0;
  std::uint64_t terminal_users = 0;  // so far

 private:
  void release(Id<Description> id);
  void close(Id<Connection> id, std::uint32_t end);

  Host& host_;
  std::uint64_t numbers_used_ = 0;
  std::uint64_t requests_made_ = 0;
};

}  // namespace policies::routing
