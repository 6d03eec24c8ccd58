// What policies learn from the machine key. A run asks the key and journals each answer; a replay
// has only the journal. An answer depends on nothing but its question, so it is journalled once,
// and a refusal not at all.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "emulator/input/journal.h"
#include "policies/ghost/code/crypto.h"
#include "sva/keys.h"
#include "tools/keys/machine_key.h"

namespace tools::keys {

class KeyAnswers final : public sva::Keys {
 public:
  using Record = std::function<void(std::string entry)>;

  // The key is read at the first question. If that fails, the user is told and all are refused.
  KeyAnswers(std::filesystem::path state, Record record);
  // Takes the answers out of `journal`, since they are not due at any position.
  explicit KeyAnswers(std::vector<emulator::JournalEntry>& journal);

  std::optional<sva::ProgramKeys> open(emulator::ByteView manifest,
                                       emulator::ByteView envelope) override;
  std::optional<sva::Key> derive(emulator::ByteView purpose) override;

 private:
  template <typename Answer, typename Ask>
  std::optional<Answer> answer(emulator::ByteView question, Ask ask);
  const MachineKey* machine_key();

  std::optional<std::filesystem::path> unread_state_;
  std::optional<MachineKey> key_;
  Record record_;
  std::map<policies::ghost::Digest, std::string> answers_;
  bool has_named_other_signer_ = false;
};

}  // namespace tools::keys
