// Adds a signature to a program, as docs/ghost-keys.md describes it.
#pragma once

#include <optional>

#include "emulator/bytes.h"
#include "policies/ghost/code/manifest.h"
#include "sva/keys.h"
#include "tools/keys/describe.h"
#include "tools/keys/elf_file.h"
#include "tools/keys/machine_key.h"

namespace tools::keys {

struct SigningOptions {
  LibrarySearch search = {};
  sva::ProgramKeys keys = {};  // no two programs may share the key of their code
  bool encrypt = false;
};

struct SignedProgram {
  emulator::Bytes bytes;
  policies::ghost::Manifest manifest;
};

// Throws InputError for a program that cannot be signed.
SignedProgram sign(const ElfFile& program, const MachineKey& key, const SigningOptions& options);

// It points into the file.
std::optional<policies::ghost::Signature> signature_in(const ElfFile& file);

// What `--protect PATH=HOSTFILE` holds a process to, as a stored Signature.
emulator::Bytes pin(const std::filesystem::path& program);

}  // namespace tools::keys
