#include "cpu-model/jit/compiler.h"

#include <llvm/AsmParser/Parser.h>
#include <llvm/IR/Verifier.h>
#include <llvm/Support/SourceMgr.h>

#include <string>
#include <utility>

#include "cpu-model/check.h"
#include "cpu-model/jit/code_generator.h"
#include "cpu-model/jit/library.h"
#include "cpu-model/jit/open_values.h"
#include "cpu-model/jit/optimiser.h"
#include "cpu-model/jit/stencils/object_reader.h"
#include "cpu-model/jit/translator.h"

namespace cpu {
namespace {

// An LLVM context never frees its constants, so it is replaced now and then.
constexpr std::size_t kRegionsPerContext = 500;

std::unique_ptr<llvm::Module> inspected(std::unique_ptr<llvm::Module> module, Virtual head,
                                        const EngineOptions& options) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  module->print(stream, nullptr);
  const std::string original = text;
  options.inspect_ir(head, text);
  if (text == original) return module;
  llvm::SMDiagnostic problem;
  auto edited = llvm::parseAssemblyString(text, problem, module->getContext());
  check(edited != nullptr, "the edited IR parses");
  edited->setModuleIdentifier(module->getName());
  return edited;
}

}  // namespace

Compiler::Compiler(EngineOptions options) : options_(std::move(options)) {}

Compiler::~Compiler() = default;

void Compiler::add_probe_bitcode(std::span<const std::byte> bitcode) {
  probe_bitcode_.push_back(bitcode);
  library_.reset();
}

void Compiler::compile(const Region& region, CompiledRegion& result, bool single_steps) {
  if (!generator_) generator_ = std::make_unique<CodeGenerator>();
  if (++compiled_ % kRegionsPerContext == 0 || !library_) {
    library_ = std::make_unique<Library>(probe_bitcode_);
  }
  auto module = generator_->new_module("region", library_->context());

  const bool checked = options_.engine == Engine::kLockstep;
  llvm::Function& function = translate(region, {checked, single_steps}, *library_, *module, result);
  if (checked || options_.wait_for_compiler) {
    check(!llvm::verifyFunction(function, &llvm::errs()), "a region's IR is valid");
  }
  generator_->optimiser().optimise(function, *library_);
  if (options_.inspect_ir) module = inspected(std::move(module), region.base, options_);
  make_holes_of_values(*module);
  result.object = read_stencil(generator_->object_file(*module));
}

}  // namespace cpu
