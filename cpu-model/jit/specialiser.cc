#include "cpu-model/jit/specialiser.h"

#include <llvm/ADT/DepthFirstIterator.h>
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/CFG.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/MDBuilder.h>
#include <llvm/Support/Regex.h>
#include <llvm/Transforms/Utils/BasicBlockUtils.h>
#include <llvm/Transforms/Utils/Cloning.h>
#include <llvm/Transforms/Utils/Local.h>

#include "cpu-model/check.h"
#include "cpu-model/jit/cache_uses.h"
#include "cpu-model/jit/fragment_check.h"
#include "cpu-model/jit/inlining.h"
#include "cpu-model/jit/open_values.h"
#include "cpu-model/jit/state_layout.h"

namespace cpu {
namespace {

const void* address_of(BxExecutePtr_tR handler) {
  return reinterpret_cast<const void*>(plain(handler));
}

// SoftFloat is too large to inline, but touches nothing beyond its arguments.
bool is_softfloat(const llvm::CallBase& call) {
  static const llvm::Regex names("^_Z[0-9]+(u?i(32|64)|f(16|32|64))_");
  return call.getCalledFunction() != nullptr && names.match(call.getCalledFunction()->getName()) &&
         llvm::all_of(call.args(), [](const llvm::Use& argument) {
           return !argument->getType()->isPointerTy() ||
                  llvm::isa<llvm::AllocaInst>(llvm::getUnderlyingObject(argument));
         });
}

// The compiler clears neighbouring registers with one memset, but slots take only loads and stores.
void store_instead(llvm::MemSetInst& fill) {
  constexpr std::uint64_t kLongest = 24;
  auto* length = llvm::dyn_cast<llvm::ConstantInt>(fill.getLength());
  auto* byte = llvm::dyn_cast<llvm::ConstantInt>(fill.getValue());
  if (length == nullptr || byte == nullptr || length->isZero() || length->getZExtValue() > kLongest)
    return;
  llvm::IRBuilder<> builder(&fill);
  builder.CreateAlignedStore(
      builder.getInt(llvm::APInt::getSplat(8 * length->getZExtValue(), byte->getValue())),
      fill.getDest(), llvm::Align(1));
  fill.eraseFromParent();
}

// A path that cannot finish takes the side exit at once, without the work that leads up to it.
// Says whether any path finishes.
bool cut_doomed_paths(Fragment& fragment) {
  llvm::df_iterator_default_set<llvm::BasicBlock*> finishing;
  for (llvm::BasicBlock* block : llvm::inverse_depth_first_ext(fragment.finish, finishing)) {
    static_cast<void>(block);
  }
  if (!finishing.contains(&fragment.function->getEntryBlock())) return false;
  llvm::MDBuilder weights(fragment.function->getContext());
  for (llvm::BasicBlock* block : finishing) {
    llvm::Instruction* branch = block->getTerminator();
    for (unsigned n = 0; n < branch->getNumSuccessors(); ++n) {
      if (finishing.contains(branch->getSuccessor(n))) continue;
      branch->getSuccessor(n)->removePredecessor(block);
      branch->setSuccessor(n, fragment.side_exit);
      if (llvm::isa<llvm::BranchInst>(branch)) {
        branch->setMetadata(llvm::LLVMContext::MD_prof, n == 0
                                                            ? weights.createUnlikelyBranchWeights()
                                                            : weights.createLikelyBranchWeights());
      }
    }
  }
  return true;
}

void drop_unreachable_blocks(Fragment& fragment) {
  llvm::df_iterator_default_set<llvm::BasicBlock*> reachable;
  for (llvm::BasicBlock* block : llvm::depth_first_ext(fragment.function.get(), reachable)) {
    static_cast<void>(block);
  }
  llvm::SmallVector<llvm::BasicBlock*> dead;
  for (llvm::BasicBlock& block : *fragment.function) {
    const bool landmark =
        &block == fragment.side_exit || &block == fragment.finish || &block == fragment.probes;
    if (!reachable.contains(&block) && !landmark) dead.push_back(&block);
  }
  llvm::DeleteDeadBlocks(dead);
}

constexpr std::int64_t kConstantsAt = offsetof(bxInstruction_c, modRMForm);

// Every other load from the instruction has folded by now.
void read_open_immediate(Fragment& fragment, const llvm::Value& copy, llvm::Value& immediate,
                         bool is_displacement) {
  for (llvm::Instruction& instruction :
       llvm::make_early_inc_range(llvm::instructions(*fragment.function))) {
    auto* load = llvm::dyn_cast<llvm::LoadInst>(&instruction);
    llvm::APInt offset(64, 0);
    if (load == nullptr || !load->getType()->isIntegerTy() ||
        load->getPointerOperand()->stripAndAccumulateConstantOffsets(load->getDataLayout(), offset,
                                                                     true) != &copy) {
      continue;
    }
    const std::int64_t bit = 8 * (offset.getSExtValue() - kConstantsAt);
    if (bit < 0 || (bit % 32) + load->getType()->getIntegerBitWidth() > 32) continue;
    llvm::IRBuilder<> builder(load);
    llvm::Value* half = (bit >= 32) == is_displacement ? &immediate : builder.getInt32(0);
    load->replaceAllUsesWith(
        builder.CreateTrunc(builder.CreateLShr(half, bit % 32), load->getType()));
    load->eraseFromParent();
  }
}

void for_each_event(Fragment& fragment, void (*action)(llvm::AllocaInst&)) {
  for (llvm::Value* event : fragment.events) {
    if (event != nullptr) action(*llvm::cast<llvm::AllocaInst>(event));
  }
}

}  // namespace

Specialiser::Specialiser(Library& library, llvm::Module& module, Importer& importer,
                         bool models_cache)
    : library_(library),
      module_(module),
      importer_(importer),
      models_cache_(models_cache),
      builder_(module.getContext()) {}

Fragment Specialiser::begin() {
  Fragment fragment;
  auto* type = llvm::FunctionType::get(builder_.getVoidTy(),
                                       {builder_.getPtrTy(), builder_.getPtrTy()}, false);
  llvm::Function* function =
      llvm::Function::Create(type, llvm::GlobalValue::ExternalLinkage, "fragment", module_);
  fragment.function.reset(function);
  llvm::BasicBlock* entry = llvm::BasicBlock::Create(module_.getContext(), "", function);
  for (llvm::BasicBlock** block : {&fragment.probes, &fragment.finish, &fragment.side_exit}) {
    *block = llvm::BasicBlock::Create(module_.getContext(), "", function);
  }
  llvm::ReturnInst::Create(module_.getContext(), fragment.finish);
  llvm::ReturnInst::Create(module_.getContext(), fragment.side_exit);
  llvm::BranchInst::Create(fragment.finish, fragment.probes);
  builder_.SetInsertPoint(llvm::BranchInst::Create(fragment.probes, entry));
  return fragment;
}

std::optional<Fragment> Specialiser::finish(Fragment fragment) {
  if (!cut_doomed_paths(fragment)) return std::nullopt;
  drop_unreachable_blocks(fragment);
  for_each_event(fragment, forward_event_fields);
  fold_constants(*fragment.function);
  if (!cut_doomed_paths(fragment)) return std::nullopt;
  drop_unreachable_blocks(fragment);
  for_each_event(fragment, drop_unread_event);
  for (llvm::Instruction& instruction :
       llvm::make_early_inc_range(llvm::instructions(*fragment.function))) {
    if (auto* fill = llvm::dyn_cast<llvm::MemSetInst>(&instruction)) store_instead(*fill);
  }
  CacheUses cache_uses(fragment, models_cache_);
  if (!importer_.import_into(*fragment.function) || !check_fragment(fragment) ||
      !cache_uses.append_at_finish()) {
    return std::nullopt;
  }
  return fragment;
}

llvm::Value* Specialiser::constant_copy(const Instruction& instruction, llvm::Constant* constants) {
  bxInstruction_c copy = instruction.decoded;
  copy.execute1 = copy.handlers.execute2 = nullptr;
  llvm::Constant* bytes = llvm::ConstantDataArray::get(
      module_.getContext(), llvm::ArrayRef(reinterpret_cast<const std::uint8_t*>(&copy),
                                           constants != nullptr ? kConstantsAt : sizeof copy));
  if (constants != nullptr) {
    bytes = llvm::ConstantStruct::getAnon({bytes, constants}, /*Packed=*/true);
  }
  auto* variable = new llvm::GlobalVariable(module_, bytes->getType(), /*isConstant=*/true,
                                            llvm::GlobalValue::PrivateLinkage, bytes);
  variable->setAlignment(llvm::Align(alignof(bxInstruction_c)));
  return variable;
}

llvm::Value* Specialiser::load_state(Fragment& fragment, std::int64_t offset, unsigned bits) {
  return builder_.CreateLoad(
      builder_.getIntNTy(bits),
      builder_.CreateConstGEP1_64(builder_.getInt8Ty(), fragment.function->getArg(0), offset));
}

// The counterpart of `event_for` in core/instruction.cc. What a probe does not read folds away.
EventFields Specialiser::event_fields(Fragment& fragment, const Instruction& instruction,
                                      Mode mode) {
  const StateLayout& layout = StateLayout::get();
  EventFields fields;
  const auto set = [&fields](std::size_t offset, llvm::Value* value) {
    fields[static_cast<std::int64_t>(offset)] = value;
  };
  llvm::Value* next = load_state(fragment, layout.rip.offset);
  set(offsetof(ProbeEvent, address),
      builder_.CreateSub(next, builder_.getInt64(instruction.size())));
  set(offsetof(ProbeEvent, next), next);
  set(offsetof(ProbeEvent, target), builder_.getInt64(0));
  for (std::int64_t at = 0; at < layout.general_registers.size; at += 8) {
    set(offsetof(ProbeEvent, registers) + at,
        load_state(fragment, layout.general_registers.offset + at));
  }
  set(offsetof(ProbeEvent, cpu), load_state(fragment, layout.cpu_index.offset, 32));
  set(offsetof(ProbeEvent, register_number), builder_.getInt32(0));
  set(offsetof(ProbeEvent, instruction_class),
      builder_.getInt8(static_cast<std::uint8_t>(instruction.instruction_class())));
  set(offsetof(ProbeEvent, user), builder_.getInt8(mode.user() ? 1 : 0));
  return fields;
}

bool Specialiser::call_probes(Fragment& fragment, std::span<const InstructionProbe> probes,
                              const EventFields& fields, const Blanks& blanks,
                              std::vector<llvm::CallBase*>& calls) {
  if (probes.empty()) return true;
  llvm::Value* event = &store_event(builder_, fields);
  fragment.events.emplace_back(event);
  for (const InstructionProbe& probe : probes) {
    llvm::Function* body = probe.cues.empty()
                               ? library_.twin_of(reinterpret_cast<const void*>(probe.function))
                               : nullptr;
    if (body == nullptr && !probe.filter.address) return false;
    llvm::Instruction* afterwards = &*builder_.GetInsertPoint();
    if (probe.filter.address) {
      llvm::Value* here = builder_.CreateICmpEQ(
          fields.at(offsetof(ProbeEvent, address)),
          open_value(builder_, blanks.index_of(probe.filter.address->value())));
      builder_.SetInsertPoint(llvm::SplitBlockAndInsertIfThen(here, afterwards, false));
    }
    if (body == nullptr) {
      builder_.GetInsertPoint()->setSuccessor(0, fragment.side_exit);
      builder_.SetInsertPoint(afterwards);
      continue;
    }
    llvm::Value* state = builder_.CreateIntToPtr(
        open_value(builder_, blanks.index_of(reinterpret_cast<std::uintptr_t>(probe.state))),
        builder_.getPtrTy());
    calls.push_back(builder_.CreateCall(body, {state, event}));
    // The interpreter carries out any verdict but "allow".
    static_assert(static_cast<int>(Verdict::kAllow) == 0);
    llvm::SplitBlockAndInsertIfThen(builder_.CreateIsNotNull(calls.back()),
                                    builder_.GetInsertPoint(), false)
        ->setSuccessor(0, fragment.side_exit);
    builder_.SetInsertPoint(afterwards);
  }
  return true;
}

bool Specialiser::call_access_probes(Fragment& fragment, const MatchingProbes& probes,
                                     EventFields fields, std::span<llvm::CallBase* const> addresses,
                                     const Blanks& blanks, std::vector<llvm::CallBase*>& calls) {
  for (std::size_t n = 0; n < addresses.size(); ++n) {
    const MemoryOperand operand = probes.operands[n];
    fields[offsetof(ProbeEvent, target)] = addresses[n];
    fields[offsetof(ProbeEvent, register_number)] = builder_.getInt32(operand.size);
    fields[offsetof(ProbeEvent, instruction_class)] =
        builder_.getInt8(static_cast<std::uint8_t>(class_of(operand)));
    if (!call_probes(fragment, {&probes.on_access[n], 1}, fields, blanks, calls)) return false;
  }
  return true;
}

void Specialiser::expand(Fragment& fragment, llvm::CallBase& first, Origin origin,
                         llvm::Function* second_half) {
  unsigned inlined = 0;
  std::vector<llvm::CallBase*> calls = {&first};
  while (!calls.empty()) {
    llvm::CallBase* call = calls.back();
    calls.pop_back();
    // Nothing that is inlined can throw: throwing is a call, and so a side exit.
    if (auto* invoke = llvm::dyn_cast<llvm::InvokeInst>(call)) call = llvm::changeToCall(invoke);
    llvm::Function* callee = call->getCalledFunction();
    const llvm::StringRef name = callee != nullptr ? callee->getName() : "";
    if (name == "sva_flag" ||
        (callee != nullptr && callee->isIntrinsic() && !call->doesNotReturn())) {
      continue;
    }
    if (name == "sva_branch_taken") {
      builder_.SetInsertPoint(call);
      builder_.CreateStore(builder_.getTrue(), fragment.function->getArg(1));
      call->eraseFromParent();
      continue;
    }
    if (name == "sva_second_half" && second_half != nullptr) {
      call->setCalledFunction(second_half);
      callee = second_half;
    }
    if (callee != nullptr && Library::load(*callee) &&
        (call == &first || !callee->hasFnAttribute(llvm::Attribute::NoInline)) &&
        (inlined += callee->getInstructionCount()) <= kMostInlinedInstructions) {
      llvm::InlineFunctionInfo info;
      if (llvm::InlineFunction(*call, info).isSuccess()) {
        calls.insert(calls.end(), info.InlinedCallSites.begin(), info.InlinedCallSites.end());
        continue;
      }
    }
    if (origin == Origin::kProbe || !is_softfloat(*call)) leave_before(*call, *fragment.side_exit);
  }
}

std::optional<Fragment> Specialiser::instruction(const Instruction& instruction, Mode mode,
                                                 const Blanks& blanks) {
  llvm::Function* handler = library_.twin_of(address_of(instruction.decoded.execute1));
  // Only the interpreter shows a probe of LIDT its target.
  if (handler == nullptr || instruction.flow() == Flow::kAnywhere ||
      instruction.instruction_class() == InstructionClass::kInterruptTableLoad) {
    return std::nullopt;
  }
  Fragment fragment = begin();
  EventFields event =
      instruction.probes != nullptr ? event_fields(fragment, instruction, mode) : EventFields();
  llvm::Value* immediate = builder_.getInt32(instruction.decoded.Id());
  if (blanks.immediate != nullptr) immediate = builder_.CreateCall(blanks.immediate);
  llvm::Value* copy = constant_copy(instruction, blanks.constants);
  std::vector<llvm::CallBase*> addresses;
  if (instruction.probes != nullptr) {
    for (const MemoryOperand operand : instruction.probes->operands) {
      addresses.push_back(
          builder_.CreateCall(&library_.exported("sva_operand_address"),
                              {fragment.function->getArg(0), copy,
                               builder_.getInt64(std::bit_cast<std::uint64_t>(operand))}));
    }
  }
  llvm::CallBase* call = builder_.CreateCall(handler, {fragment.function->getArg(0), copy});

  // Probes come after the instruction, with the registers from before it. Its write to memory is
  // held back until they agree, and if it cannot finish they have not run yet.
  std::vector<llvm::CallBase*> probe_calls;
  if (instruction.probes != nullptr) {
    builder_.SetInsertPoint(fragment.probes->getTerminator());
    if (!call_probes(fragment, instruction.probes->before, event, blanks, probe_calls) ||
        !call_access_probes(fragment, *instruction.probes, event, addresses, blanks, probe_calls)) {
      return std::nullopt;
    }
    // A direct call's distance is a constant, and a probe that asks about it folds at once.
    event[offsetof(ProbeEvent, target)] =
        instruction.flow() == Flow::kCall
            ? builder_.CreateAdd(event.at(offsetof(ProbeEvent, next)),
                                 builder_.CreateSExt(immediate, builder_.getInt64Ty()))
            : load_state(fragment, StateLayout::get().rip.offset);
    if (!call_probes(fragment, instruction.probes->with_target, event, blanks, probe_calls)) {
      return std::nullopt;
    }
  }
  for (llvm::CallBase* address : addresses) expand(fragment, *address, Origin::kBochs, nullptr);
  expand(fragment, *call, Origin::kBochs,
         library_.twin_of(address_of(instruction.decoded.execute2())));
  if (blanks.immediate != nullptr) {
    read_open_immediate(fragment, *copy, *immediate, blanks.is_displacement);
  }
  for (llvm::CallBase* probe : probe_calls) expand(fragment, *probe, Origin::kProbe, nullptr);
  return finish(std::move(fragment));
}

Fragment Specialiser::code_check(std::size_t frame_index, std::uint64_t page_offset) {
  Fragment fragment = begin();
  llvm::Value* expected =
      builder_.CreateAdd(open_value(builder_, frame_index), builder_.getInt64(page_offset));
  expand(fragment,
         *builder_.CreateCall(&library_.exported("sva_require_code_at"),
                              {fragment.function->getArg(0), expected}),
         Origin::kBochs, nullptr);
  std::optional<Fragment> finished = finish(std::move(fragment));
  if (!finished) check_failed("the check on a code page can be inlined");
  return std::move(*finished);
}

}  // namespace cpu
