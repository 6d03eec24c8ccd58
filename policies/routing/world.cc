#include "policies/routing/world.h"

#include <fcntl.h>

#include <utility>

#include "sva/state.h"

namespace policies::routing {

void File::visit(sva::StateVisitor& visitor) {
  visit_value(visitor, "path", path);
  visit_value(visitor, "contents", contents);
  visitor.field("changes", changes);
  visitor.field("stored changes", stored_changes);
  visitor.field("changers", changers);
  visitor.field("storer", storer);
  visitor.field("holders", holders);
}

void Connection::End::visit(sva::StateVisitor& visitor) {
  visit_value(visitor, "address", address);
  visit_value(visitor, "inbox", inbox);
  visitor.field("events", events);
  visit_flag(visitor, "sent all", has_sent_all);
  visit_flag(visitor, "closed", is_closed);
}

void Connection::visit(sva::StateVisitor& visitor) {
  for (End& end : ends) end.visit(visitor);
  visit_flag(visitor, "to host", leads_to_host);
}

bool Description::is_writable() const {
  return (flags & O_ACCMODE) == O_WRONLY || (flags & O_ACCMODE) == O_RDWR;
}

void Description::visit(sva::StateVisitor& visitor) {
  visitor.field("kind", kind);
  visit_value(visitor, "name", name);
  visitor.field("methods", methods);
  visitor.field("flags", flags);
  visitor.field("offset", offset);
  visitor.field("file", file);
  visit_flag(visitor, "can store", can_store);
  visitor.field("socket type", socket_type);
  visit_value(visitor, "address", address);
  visitor.field("connection", connection);
  visitor.field("end", end);
  visitor.field("backlog", backlog);
  visitor.field("events", events);
  visitor.field("interests", interests);
  visitor.field("holders", holders);
}

void Descriptor::visit(sva::StateVisitor& visitor) {
  visitor.field("description", description);
  visitor.field("closes on exec", closes_on_exec);
  visitor.field("assumed", is_assumed);
}

void Table::visit(sva::StateVisitor& visitor) {
  visit_map(visitor, "descriptors", descriptors);
  visitor.field("doubtful", doubtful);
  visit_value(visitor, "root", root);
  visit_value(visitor, "folder", folder);
  visitor.field("number", number);
  visitor.field("last spawn", last_spawn);
  visitor.field("restarting", restarting);
  visitor.field("holders", holders);
}

void Process::visit(sva::StateVisitor& visitor) {
  visitor.field("sections", sections);
  visitor.field("refused sections", refused_sections);
  visit_value(visitor, "objection", objection);
  visit_flag(visitor, "streams", has_streams);
  visit_flag(visitor, "terminal", has_terminal);
  visitor.field("spare rooms", spare_rooms);
}

std::string World::ask(Request request) {
  request.number = ++requests_made_;
  return host_.ask(request);
}

Description* World::find(const Table& table, std::int32_t descriptor) {
  const auto entry = table.descriptors.find(descriptor);
  if (entry == table.descriptors.end()) return nullptr;
  Description*& found = entry->second.found;
  if (found == nullptr) found = &descriptions.at(entry->second.description);
  return found;
}

File* World::open_file(const std::string& path) {
  for (auto& [id, file] : files) {
    if (file.path == path) return &file;
  }
  return nullptr;
}

void World::install(Table& table, std::int32_t descriptor, Descriptor entry) {
  ++descriptions.at(entry.description).holders;
  const Descriptor old = std::exchange(table.descriptors[descriptor], entry);
  if (old.description.value != 0) release(old.description);
}

Description& World::install(Table& table, std::int32_t descriptor, Description description,
                            bool closes_on_exec) {
  if (description.kind == Description::Kind::kFile) ++files.at(description.file).holders;
  const Id<Description> id = add(descriptions, std::move(description));
  install(table, descriptor, {.description = id, .closes_on_exec = closes_on_exec ? 1U : 0U});
  return descriptions.at(id);
}

void World::close(Table& table, std::int32_t descriptor) {
  if (const auto entry = table.descriptors.extract(descriptor)) release(entry.mapped().description);
  if (std::erase(table.doubtful, descriptor) != 0) assume(table, descriptor);
}

Description& World::assume(Table& table, std::int32_t descriptor) {
  Description& description = install(table, descriptor, Description(), /*closes_on_exec=*/false);
  table.descriptors.at(descriptor).is_assumed = 1;
  return description;
}

Id<Table> World::copy(const Table& table) {
  for (const auto& [number, entry] : table.descriptors)
    ++descriptions.at(entry.description).holders;
  const Id<Table> id = add(tables, table);
  tables.at(id).holders = 1;
  tables.at(id).number = id.value;
  return id;
}

void World::release(Id<Table> table) {
  if (--tables.at(table).holders != 0) return;
  for (const auto& [number, entry] : tables.at(table).descriptors) release(entry.description);
  tables.erase(table);
}

void World::release(Id<Description> id) {
  const auto found = descriptions.find(id);
  Description& description = found->second;
  if (--description.holders != 0) return;
  if (description.kind == Description::Kind::kFile && --files.at(description.file).holders == 0) {
    files.erase(description.file);
  }
  if (description.kind == Description::Kind::kConnected) {
    close(description.connection, description.end);
  }
  for (const Id<Connection> waiting : description.backlog) close(waiting, 1);
  descriptions.erase(found);
}

void World::close(Id<Connection> id, std::uint32_t end) {
  Connection& connection = connections.at(id);
  Connection::End& other = connection.ends.at(1 - end);
  if (connection.leads_to_host) ask({.kind = Request::Kind::kClose, .connection = id.value});
  if (connection.leads_to_host || other.is_closed) {
    connections.erase(id);
    return;
  }
  Connection::End& own = connection.ends.at(end);
  own.inbox = {};
  own.has_sent_all = own.is_closed = true;
  ++other.events;
}

void World::visit(sva::StateVisitor& visitor) {
  visit_map(visitor, "processes", processes);
  visit_map(visitor, "tables", tables);
  visit_map(visitor, "descriptions", descriptions);
  visit_map(visitor, "files", files);
  visit_map(visitor, "connections", connections);
  terminal.visit(visitor);
  visitor.field("terminal events", terminal_events);
  visitor.field("terminal users", terminal_users);
  visitor.field("numbers used", numbers_used_);
  visitor.field("requests made", requests_made_);
}

}  // namespace policies::routing
