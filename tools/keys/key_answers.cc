#include "tools/keys/key_answers.h"

#include <fmt/core.h>

#include <utility>

#include "emulator/input_error.h"
#include "tools/keys/state_folder.h"
#include "tools/output.h"

namespace tools::keys {
namespace {

using emulator::as_text;
using emulator::ByteView;
using emulator::JournalEntry;
using emulator::text_bytes;
using policies::ghost::Digest;
using policies::ghost::sha256;

}  // namespace

KeyAnswers::KeyAnswers(std::filesystem::path state, Record record)
    : unread_state_(std::move(state)), record_(std::move(record)) {}

KeyAnswers::KeyAnswers(std::vector<JournalEntry>& journal) {
  std::erase_if(journal, [this](const JournalEntry& entry) {
    if (entry.kind != JournalEntry::Kind::kKeyAnswer) return false;
    if (const auto question = emulator::read_at<Digest>(text_bytes(entry.bytes), 0)) {
      answers_[*question] = entry.bytes.substr(sizeof(Digest));
    }
    return true;
  });
}

template <typename Answer, typename Ask>
std::optional<Answer> KeyAnswers::answer(ByteView question, Ask ask) {
  const Digest digest = sha256(question);
  if (const auto known = answers_.find(digest); known != answers_.end()) {
    return emulator::read_at<Answer>(text_bytes(known->second), 0);
  }
  const MachineKey* key = machine_key();
  const std::optional<Answer> result = key != nullptr ? ask(*key) : std::nullopt;
  if (result) {
    const std::string& bytes = answers_[digest] = as_text(emulator::bytes_of(*result));
    record_(std::string(as_text(digest)) + bytes);
  }
  return result;
}

std::optional<sva::ProgramKeys> KeyAnswers::open(ByteView manifest, ByteView envelope) {
  const std::string question =
      fmt::format("open {}{}", as_text(sha256(manifest)), as_text(envelope));
  return answer<sva::ProgramKeys>(text_bytes(question), [&](const MachineKey& key) {
    const std::optional<std::string> signer = MachineKey::fingerprint_in(envelope);
    if (signer && signer != key.fingerprint() && !std::exchange(has_named_other_signer_, true)) {
      say(fmt::format("warning: a program is signed with machine key {}, and --state has {}",
                      *signer, key.fingerprint()));
    }
    return key.open(manifest, envelope);
  });
}

std::optional<sva::Key> KeyAnswers::derive(ByteView purpose) {
  const std::string question = fmt::format("derive {}", as_text(purpose));
  return answer<sva::Key>(text_bytes(question), [&](const MachineKey& key) {
    return std::optional(key.policy_key(purpose));
  });
}

const MachineKey* KeyAnswers::machine_key() {
  if (const auto state = std::exchange(unread_state_, std::nullopt)) {
    try {
      key_ = StateFolder(*state).key();
    } catch (const emulator::InputError& error) {
      say(fmt::format("warning: no key can be released: {}", error.what()));
    }
  }
  return key_ ? &*key_ : nullptr;
}

}  // namespace tools::keys
