// All that the policy needs of the host. Each answer is recorded, so a replay needs no host.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

namespace policies::routing {

// The usual answer to each is the empty one, which takes no room in a recording.
struct Request {
  enum class Kind : std::uint8_t {
    kLookUp,      // the Record of the file `name`, as text
    kKeep,        // `bytes` as that record, durably; kFailed if it could not be
    kTyped,       // what has been typed on the trusted terminal
    kShow,        // `bytes` there
    kWindowSize,  // its struct winsize, if it is known
    kConnect,     // to the endpoint for the socket `name`, if there is one: kDone or kFailed
    kSend,        // `bytes`; how many were left over, in digits, or kFailed
    kReceive,     // kDone and the bytes that have come, or kFailed at their end
    kShutDown,
    kClose,
  };
  static constexpr std::string_view kDone = "+";
  static constexpr std::string_view kFailed = "-";

  Kind kind = Kind::kLookUp;
  std::string_view name = {};
  std::string_view bytes = {};
  std::uint64_t connection = 0;
  std::uint64_t number = 0;  // one more than the last
};

class Host {
 public:
  virtual ~Host() = default;

  virtual std::string ask(const Request& request) = 0;
  // The machine's time since it was switched on.
  virtual std::chrono::nanoseconds now() const = 0;
};

}  // namespace policies::routing
