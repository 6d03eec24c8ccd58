#include "cpu-model/jit/translator.h"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/MDBuilder.h>

#include <algorithm>
#include <bit>

#include "cpu-model/jit/horizons.h"
#include "cpu-model/jit/open_values.h"
#include "cpu-model/jit/region_values.h"
#include "cpu-model/jit/slots.h"
#include "cpu-model/jit/specialiser.h"

namespace cpu {
namespace {

// Registers are written back at the end of each block. Within one, a side exit writes back what is
// outstanding, unless that is more than this: exits are many, and each store in one costs compile
// time.
constexpr std::size_t kMostWrittenAtSideExit = 5;

class Translator {
 public:
  Translator(const Region& region, TranslationOptions options, Library& library,
             llvm::Module& module, CompiledRegion& result)
      : region_(region),
        options_(options),
        result_(result),
        horizons_(region.blocks),
        values_(region),
        importer_(module),
        // In lockstep the interpreter repeats every access, and it is that which counts.
        specialiser_(library, module, importer_, !options.checked && region.models_cache),
        function_(declare(module)),
        builder_(llvm::BasicBlock::Create(module.getContext(), "entry", &function_)),
        slots_(builder_, function_.getArg(0)) {}

  llvm::Function& translate() {
    emit_entry();
    for (std::uint32_t index = 0; index < region_.blocks.size(); ++index) emit_block(index);
    emit_shared_exit();
    return function_;
  }

 private:
  static llvm::Function& declare(llvm::Module& module) {
    llvm::IRBuilder<> types(module.getContext());
    llvm::Function* function = llvm::Function::Create(
        llvm::FunctionType::get(types.getInt8Ty(), {types.getPtrTy(), types.getInt64Ty()}, false),
        llvm::GlobalValue::ExternalLinkage, module.getName(), module);
    function->setCallingConv(llvm::CallingConv::PreserveNone);
    function->addParamAttr(0, llvm::Attribute::NoAlias);
    function->addRetAttr(llvm::Attribute::ZExt);
    function->addFnAttr(llvm::Attribute::NoUnwind);
    function->addFnAttr("no-jump-tables", "true");  // constants can have no holes
    return *function;
  }

  llvm::BasicBlock* new_block(const char* name = "") {
    return llvm::BasicBlock::Create(builder_.getContext(), name, &function_);
  }
  llvm::Value* load(Field field) {
    return builder_.CreateLoad(builder_.getInt64Ty(), slots_.address_of(field));
  }
  llvm::Value* address_at(std::int64_t offset) {
    return builder_.CreateAdd(base_, builder_.getInt64(offset));
  }
  llvm::Value* steps_left() { return builder_.CreateLoad(builder_.getInt64Ty(), steps_left_); }
  llvm::Value* pointer_to(RegionValues::Fixed native) {
    return builder_.CreateIntToPtr(open_value(builder_, native), builder_.getPtrTy());
  }
  std::uint64_t page_of(std::int64_t offset) const { return (region_.base + offset).page_number(); }

  void emit_entry() {
    taken_ = builder_.CreateAlloca(builder_.getInt1Ty());
    steps_left_ = builder_.CreateAlloca(builder_.getInt64Ty());
    exit_base_ = builder_.CreateAlloca(builder_.getInt64Ty());
    shared_exit_ = new_block("exit");
    static_assert(offsetof(EntryPoint, steps) == 2 && offsetof(EntryPoint, offset) == 4);
    llvm::Value* point = function_.getArg(1);
    base_ = builder_.CreateSub(load(layout_.rip), builder_.CreateAShr(point, 32), "base");
    builder_.CreateStore(builder_.CreateSub(load(layout_.deadline), load(layout_.steps)),
                         steps_left_);
    if (!options_.single_steps) {
      leave_if_late(builder_.CreateAnd(builder_.CreateLShr(point, 16), 0xffff),
                    [&] { emit_exit(load(layout_.rip), 0, Exit::kDeadline); });
    }
    llvm::BasicBlock* impossible = new_block();
    new llvm::UnreachableInst(builder_.getContext(), impossible);
    entries_ =
        builder_.CreateSwitch(builder_.CreateTrunc(point, builder_.getInt16Ty()), impossible);

    for (std::uint32_t index = 0; index < region_.blocks.size(); ++index) {
      const RegionBlock& block = region_.blocks[index];
      starts_.push_back(new_block("block"));
      result_.entries.emplace_back();
      // A second branch on the same flags folds only if no other way leads to it.
      if (index != 0 && block.instructions[0].flow() == Flow::kConditional) continue;
      if (!block.is_entry) continue;
      result_.entries.back() = open_entry(block.offset, horizons_.most_steps_from(index));
      builder_.CreateBr(starts_.back());
    }
  }

  EntryPoint open_entry(std::int64_t offset, std::uint64_t steps) {
    const EntryPoint point = {static_cast<std::uint16_t>(entries_->getNumCases()),
                              static_cast<std::uint16_t>(steps), static_cast<std::int32_t>(offset)};
    builder_.SetInsertPoint(new_block("enter"));
    entries_->addCase(builder_.getInt16(point.index), builder_.GetInsertBlock());
    slots_.load_all();
    return point;
  }

  void emit_shared_exit() {
    builder_.SetInsertPoint(shared_exit_);
    builder_.CreateStore(builder_.CreateLoad(builder_.getInt64Ty(), exit_base_),
                         slots_.address_of(layout_.rip));
    builder_.CreateStore(builder_.CreateSub(load(layout_.deadline), steps_left()),
                         slots_.address_of(layout_.steps));
    llvm::CallInst* leave = builder_.CreateCall(
        function_.getFunctionType(),
        pointer_to(options_.checked ? RegionValues::kLeaveChecked : RegionValues::kLeave),
        {function_.getArg(0), open_value(builder_, RegionValues::kCompiled)});
    leave->setCallingConv(llvm::CallingConv::PreserveNone);
    leave->addRetAttr(llvm::Attribute::ZExt);
    leave->setTailCallKind(llvm::CallInst::TCK_MustTail);
    builder_.CreateRet(leave);
  }

  // Leaves with RIP at `base + offset`. The registers must have been written back.
  void emit_exit(llvm::Value* base, std::int32_t offset, std::uint16_t kind) {
    builder_.CreateStore(base, exit_base_);
    // Volatile, so that the exit keeps a cold block of its own, and hot code does nothing for it.
    builder_.CreateStore(
        builder_.getInt64(std::bit_cast<std::uint64_t>(Exit{offset, uncounted_steps_, kind})),
        slots_.address_of(layout_.region_exit), /*isVolatile=*/true);
    builder_.CreateBr(shared_exit_);
  }

  void emit_exit(std::int64_t offset, std::uint16_t kind) {
    // A direct branch can go further than an Exit can say.
    const bool fits = offset == static_cast<std::int32_t>(offset);
    emit_exit(fits ? base_ : address_at(offset), fits ? static_cast<std::int32_t>(offset) : 0,
              kind);
  }

  template <typename Leave>
  void leave_if_late(llvm::Value* steps_needed, Leave leave) {
    llvm::BasicBlock* late = new_block("late");
    llvm::BasicBlock* in_time = new_block();
    builder_.CreateCondBr(builder_.CreateICmpSLT(steps_left(), steps_needed), late, in_time,
                          llvm::MDBuilder(builder_.getContext()).createUnlikelyBranchWeights());
    builder_.SetInsertPoint(late);
    leave();
    builder_.SetInsertPoint(in_time);
  }

  void require_steps(std::uint64_t steps, std::int64_t offset) {
    write_all_back();
    leave_if_late(builder_.getInt64(uncounted_steps_ + steps),
                  [&] { emit_exit(offset, Exit::kDeadline); });
  }

  void write_all_back() {
    slots_.write_all_back();
    side_exit_ = nullptr;
  }

  // Until something lasting happens, instructions share the exit of the first that needed one, and
  // the interpreter repeats them from there. Registers and flags in between need never be stored.
  llvm::BasicBlock* side_exit(std::int64_t offset, std::uint16_t kind) {
    if (side_exit_ != nullptr) return side_exit_;
    if (slots_.unwritten_count() > kMostWrittenAtSideExit) write_all_back();
    const llvm::IRBuilderBase::InsertPointGuard guard(builder_);
    const Slots::Unwritten unwritten = slots_.unwritten();
    builder_.SetInsertPoint(side_exit_ = new_block("side_exit"));
    slots_.write_back(unwritten);
    emit_exit(offset, kind);
    return side_exit_;
  }

  // Moves the fragment's blocks here. It stands for the instruction at `offset`.
  void splice(Fragment fragment, std::int64_t offset, std::uint16_t exit_kind) {
    if (!llvm::pred_empty(fragment.side_exit)) {
      fragment.side_exit->replaceAllUsesWith(side_exit(offset, exit_kind));
    }
    fragment.side_exit->eraseFromParent();
    if (fragment.has_effect) side_exit_ = nullptr;

    llvm::BasicBlock& first = move_into(function_, fragment, function_.getArg(0), taken_);
    if (options_.checked) report_writes(fragment);
    slots_.adopt(fragment);
    builder_.CreateBr(&first);
    fragment.finish->getTerminator()->eraseFromParent();
    builder_.SetInsertPoint(fragment.finish);
  }

  void report_writes(const Fragment& fragment) {
    const llvm::IRBuilderBase::InsertPointGuard guard(builder_);
    auto* type = llvm::FunctionType::get(
        builder_.getVoidTy(), {builder_.getPtrTy(), builder_.getPtrTy(), builder_.getInt64Ty()},
        false);
    for (llvm::Instruction* write : fragment.guest_writes) {
      builder_.SetInsertPoint(write);
      auto* bulk = llvm::dyn_cast<llvm::MemIntrinsic>(write);
      llvm::Value* size = bulk != nullptr
                              ? bulk->getLength()
                              : builder_.getInt64(function_.getDataLayout().getTypeStoreSize(
                                    llvm::getLoadStoreType(write)));
      builder_.CreateCall(type, pointer_to(RegionValues::kNoteWrite),
                          {function_.getArg(0), write->getOperand(bulk != nullptr ? 0 : 1), size});
    }
  }

  void require_code_page(std::int64_t page_at, Physical frame, std::int64_t exit_at,
                         std::uint16_t exit_kind) {
    slots_.set(layout_.rip, address_at(page_at));
    splice(specialiser_.code_check(values_.index_of(frame.value()),
                                   (region_.base + page_at).page_offset()),
           exit_at, exit_kind);
  }

  void emit_block(std::uint32_t index) {
    const RegionBlock& block = region_.blocks[index];
    builder_.SetInsertPoint(starts_[index]);
    side_exit_ = nullptr;
    std::int64_t offset = block.offset;
    if (block.second_frame) {
      require_code_page(offset + block.instructions[0].size() - 1, *block.second_frame, offset,
                        Exit::kSide);
    }
    bool inlined = false;
    for (const Instruction& instruction : block.instructions) {
      if (options_.single_steps) require_steps(1, offset);
      inlined = emit_inlined(instruction, offset);
      if (!inlined) emit_call(index, &instruction - block.instructions.data(), offset);
      offset += instruction.size();
    }
    write_all_back();
    // A call comes back only if it went on to the next instruction.
    emit_branch(index, inlined ? block.instructions.back().flow() : Flow::kNext, offset);
    uncounted_steps_ = 0;
  }

  bool emit_inlined(const Instruction& instruction, std::int64_t offset) {
    if (options_.checked && instruction.probes != nullptr) return false;
    std::optional<Fragment> fragment = specialiser_.instruction(
        instruction, region_.mode,
        {.index_of = [this](std::uint64_t value) { return values_.index_of(value); }});
    if (!fragment) return false;
    const std::int64_t next = offset + instruction.size();
    // A target in this very page is canonical, and with 64-bit addresses the test folds away.
    const bool near = instruction.flow() >= Flow::kConditional &&
                      instruction.flow() <= Flow::kCall &&
                      page_of(next + instruction.displacement()) == page_of(offset);
    slots_.set(layout_.address_width, builder_.getInt32(near ? 64 : kVirtualAddressBits));
    slots_.set(layout_.rip, address_at(next));
    builder_.CreateStore(builder_.getFalse(), taken_);
    splice(std::move(*fragment), offset, Exit::kSide);
    ++uncounted_steps_;
    ++result_.instructions_inlined;
    return true;
  }

  void emit_call(std::uint32_t block, std::uint32_t index, std::int64_t offset) {
    const std::int64_t next = offset + region_.blocks[block].instructions[index].size();
    write_all_back();
    emit_exit(offset, Exit::kFirstCall + result_.calls.size());
    uncounted_steps_ = 0;
    result_.calls.push_back({block, index, open_entry(next, horizons_.most_steps_from(block))});
  }

  std::optional<std::uint32_t> successor_at(std::uint32_t from, std::int64_t offset) const {
    for (const std::uint32_t next : region_.blocks[from].successors) {
      if (region_.blocks[next].offset == offset) return next;
    }
    return std::nullopt;
  }

  std::uint32_t weight_of(std::uint32_t from, std::int64_t offset) const {
    const std::optional<std::uint32_t> to = successor_at(from, offset);
    if (!to) return 1;
    return std::min({region_.blocks[*to].runs, region_.blocks[from].runs, std::uint64_t{1} << 24}) +
           1;
  }

  llvm::BasicBlock* edge(std::uint32_t from, std::int64_t offset) {
    const llvm::IRBuilderBase::InsertPointGuard guard(builder_);
    llvm::BasicBlock* start = new_block();
    builder_.SetInsertPoint(start);
    side_exit_ = nullptr;
    const std::optional<std::uint32_t> to = successor_at(from, offset);
    if (!to) {
      emit_exit(offset, Exit::kChain);
      return start;
    }
    if (horizons_.closes_loop(from, *to) && !options_.single_steps) {
      require_steps(horizons_.most_steps_from(*to), offset);
    }
    if (page_of(offset) != page_of(region_.blocks[from].offset)) {
      require_code_page(offset, region_.blocks[*to].frame, offset, Exit::kChain);
    }
    builder_.CreateStore(builder_.CreateSub(steps_left(), builder_.getInt64(uncounted_steps_)),
                         steps_left_);
    builder_.CreateBr(starts_[*to]);
    return start;
  }

  void emit_branch(std::uint32_t from, Flow flow, std::int64_t next) {
    llvm::MDBuilder weights(builder_.getContext());
    const std::int64_t target = next + region_.blocks[from].instructions.back().displacement();
    if (flow == Flow::kNext || flow == Flow::kJump || flow == Flow::kCall) {
      builder_.CreateBr(edge(from, flow == Flow::kNext ? next : target));
    } else if (flow == Flow::kConditional) {
      builder_.CreateCondBr(
          builder_.CreateLoad(builder_.getInt1Ty(), taken_), edge(from, target), edge(from, next),
          weights.createBranchWeights(weight_of(from, target), weight_of(from, next)));
    } else {
      llvm::Value* rip = slots_.get(layout_.rip);
      llvm::BasicBlock* elsewhere = new_block();
      llvm::SwitchInst* choice = builder_.CreateSwitch(builder_.CreateSub(rip, base_), elsewhere);
      llvm::SmallVector<std::uint32_t> runs = {1};
      for (const std::uint32_t to : region_.blocks[from].successors) {
        const std::int64_t offset = region_.blocks[to].offset;
        choice->addCase(builder_.getInt64(offset), edge(from, offset));
        runs.push_back(weight_of(from, offset));
      }
      choice->setMetadata(llvm::LLVMContext::MD_prof, weights.createBranchWeights(runs));
      builder_.SetInsertPoint(elsewhere);
      emit_exit(rip, 0, Exit::kChain);
    }
  }

  const Region& region_;
  const TranslationOptions options_;
  CompiledRegion& result_;
  const StateLayout& layout_ = StateLayout::get();
  const Horizons horizons_;
  const RegionValues values_;
  Importer importer_;
  Specialiser specialiser_;
  llvm::Function& function_;
  llvm::IRBuilder<> builder_;
  Slots slots_;

  llvm::Value* base_ = nullptr;
  llvm::Value* taken_ = nullptr;
  llvm::Value* exit_base_ = nullptr;
  // Up to the deadline, as of the start of the block or the last entry into it.
  llvm::Value* steps_left_ = nullptr;
  std::uint16_t uncounted_steps_ = 0;
  llvm::SwitchInst* entries_ = nullptr;
  llvm::BasicBlock* shared_exit_ = nullptr;
  llvm::BasicBlock* side_exit_ = nullptr;  // that the next instruction may share
  std::vector<llvm::BasicBlock*> starts_;
};

}  // namespace

llvm::Function& translate(const Region& region, TranslationOptions options, Library& library,
                          llvm::Module& module, CompiledRegion& result) {
  return Translator(region, options, library, module, result).translate();
}

}  // namespace cpu
