// The trusted path: a terminal of the host's, of which the kernel sees nothing.
#include <sys/ioctl.h>
#include <termios.h>

#include <cerrno>

#include "policies/routing/handlers.h"

namespace policies::routing {
namespace {

void show(World& world, std::string_view text) {
  if (!text.empty()) world.ask({.kind = Request::Kind::kShow, .bytes = text});
}

// VTIME counts tenths of a second.
bool has_timed_out(Call& call) {
  constexpr std::int64_t kTenth = 100'000'000;
  const LineDiscipline& terminal = call.world.terminal;
  const auto& characters = terminal.modes().characters;
  if (terminal.edits_lines() || characters[VMIN] != 0) return false;
  if (call.counts.deadline == 0)
    call.counts.deadline = call.world.now() + characters[VTIME] * kTenth;
  return call.world.now() >= call.counts.deadline;
}

}  // namespace

void listen_to_terminal(Call& call) {
  World& world = call.world;
  if (!world.terminal.has_room()) return;
  const std::string keys = world.ask({.kind = Request::Kind::kTyped});
  if (keys.empty()) return;
  ++world.terminal_events;
  show(world, world.terminal.type(keys));
  if (const std::uint32_t signal = world.terminal.take_signal()) throw call.raise(signal);
}

Step transfer_on_terminal(Call& call, Description& terminal, const Transfer& transfer) {
  constexpr std::uint64_t kLongestWrite = 16 << 20;
  LineDiscipline& discipline = call.world.terminal;
  if (transfer.size == 0) return answer(0);
  if (transfer.is_write) {
    const std::string text = call.read(transfer.pieces, 0, kLongestWrite);
    show(call.world, discipline.output(text));
    return answer(std::ssize(text));
  }
  listen_to_terminal(call);
  const auto typed = discipline.readable();
  if (!typed) return has_timed_out(call) ? answer(0) : wait_for_stream(call, terminal);
  const std::string_view part = typed->substr(0, transfer.size);
  call.write(transfer.pieces, 0, part);
  discipline.consume(part.size());
  return answer(std::ssize(part));
}

Step control_terminal(Call& call) {
  LineDiscipline& discipline = call.world.terminal;
  const sva::Virtual place = call.address(2);
  switch (const auto request = static_cast<std::uint32_t>(call[1])) {
    case TCGETS:
      call.write(place, Call::bytes_of(discipline.modes()));
      return answer(0);
    case TCSETS:
    case TCSETSW:
    case TCSETSF:
      discipline.set_modes(call.read<TerminalModes>(place));
      if (request == TCSETSF) discipline.discard_input();
      ++call.world.terminal_events;
      return answer(0);
    case TCFLSH:
      if (call[2] != TCOFLUSH) discipline.discard_input();
      return answer(0);
    case TIOCGWINSZ: {
      constexpr winsize kUsual = {.ws_row = 24, .ws_col = 80, .ws_xpixel = 0, .ws_ypixel = 0};
      const std::string size = call.world.ask({.kind = Request::Kind::kWindowSize});
      call.write(place, size.size() == sizeof kUsual ? size : Call::bytes_of(kUsual));
      return answer(0);
    }
    case FIONREAD:
      listen_to_terminal(call);
      call.write(place,
                 Call::bytes_of(static_cast<int>(discipline.readable().value_or("").size())));
      return answer(0);
    case TCSBRK:
    case TCXONC:
    case TIOCSWINSZ:
      return answer(0);
    default:
      return failure(ENOTTY);
  }
}

}  // namespace policies::routing
