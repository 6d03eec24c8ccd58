#include "cpu-model/jit/stencils/maker.h"

#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/MDBuilder.h>

#include <utility>

#include "cpu-model/jit/code_generator.h"
#include "cpu-model/jit/open_values.h"
#include "cpu-model/jit/optimiser.h"
#include "cpu-model/jit/slots.h"
#include "cpu-model/jit/specialiser.h"
#include "cpu-model/jit/stencils/object_reader.h"
#include "cpu-model/jit/stencils/tightening.h"

namespace cpu {
namespace {

// In the order in which the calling convention fills registers.
enum Argument : std::uint8_t {
  kSteps,
  kPage,
  kView,
  kState,
  kAddress,
  kStack,
  kStackPage = kStack + 3,
  kStackDistance,
  kArguments,
};

class Draft {
 public:
  Draft(const Shape& shape, const MatchingProbes* probes, Library& library, llvm::Module& module,
        bool models_cache)
      : shape_(shape),
        instruction_{shape.example(), probes},
        module_(module),
        importer_(module),
        specialiser_(library, module, importer_, models_cache),
        function_(declare("stencil")),
        builder_(llvm::BasicBlock::Create(module.getContext(), "", &function_)),
        cpu_(builder_.CreateConstGEP1_64(builder_.getInt8Ty(), function_.getArg(kState),
                                         -state_bias())),
        taken_(builder_.CreateAlloca(builder_.getInt1Ty())),
        slots_(builder_, cpu_, function_.getArg(kView)) {
    function_.addFnAttr("no-jump-tables", "true");
  }

  llvm::Function& function() { return function_; }

  // False if the instruction cannot be inlined.
  bool write() {
    std::optional<Fragment> fragment =
        specialiser_.instruction(instruction_, Mode(0, shape_.user, false), blanks());
    if (!fragment || !open_registers(*fragment)) return false;
    begin();
    llvm::BasicBlock* exit = jump_to(Hole::kExit, function_.getArg(kStack));
    if (shape_.stack != Shape::Stack::kNo && !use_stack_page(*fragment, *exit)) return false;
    fragment->side_exit->replaceAllUsesWith(exit);
    fragment->side_exit->eraseFromParent();
    llvm::BasicBlock& first = move_into(function_, *fragment, cpu_, taken_);
    slots_.adopt(*fragment);
    builder_.CreateBr(&first);
    fragment->finish->getTerminator()->eraseFromParent();
    builder_.SetInsertPoint(fragment->finish);
    finish();
    return true;
  }

  // After optimising, which must not take holes for addresses.
  StencilFacts complete() {
    if (immediate_ != nullptr) fill_in_immediate();
    if (llvm::GlobalVariable* wide = module_.getGlobalVariable(symbol_of(Hole::kWide))) {
      wide->setLinkage(llvm::GlobalValue::ExternalLinkage);
    }
    make_holes_of_values(module_);
    learn_flags();
    facts_.uses_address = !function_.getArg(kAddress)->use_empty();
    facts_.may_exit = module_.getFunction(symbol_of(Hole::kExit)) != nullptr;
    return facts_;
  }

 private:
  llvm::Function& declare(const std::string& name) {
    llvm::IRBuilder<> types(module_.getContext());
    std::vector<llvm::Type*> parameters(kArguments, types.getInt64Ty());
    parameters[kView] = parameters[kState] = types.getPtrTy();
    llvm::Function* function =
        llvm::Function::Create(llvm::FunctionType::get(types.getVoidTy(), parameters, false),
                               llvm::GlobalValue::ExternalLinkage, name, module_);
    function->setCallingConv(llvm::CallingConv::PreserveNone);
    function->addFnAttr(llvm::Attribute::NoUnwind);
    function->setDSOLocal(true);
    return *function;
  }

  // Weak, so that it may be zero.
  llvm::GlobalVariable& symbol(const std::string& name) {
    auto* variable =
        llvm::cast<llvm::GlobalVariable>(module_.getOrInsertGlobal(name, builder_.getInt8Ty()));
    variable->setLinkage(llvm::GlobalValue::ExternalWeakLinkage);
    variable->setDSOLocal(true);
    return *variable;
  }
  llvm::Constant* value_of(Hole hole, unsigned bits = 64) {
    return llvm::ConstantExpr::getPtrToInt(&symbol(symbol_of(hole)), builder_.getIntNTy(bits));
  }

  Blanks blanks() {
    Blanks blanks = {.index_of = [this](std::uint64_t /*state*/) { return probes_opened_++; }};
    if (shape_.open == Shape::Open::kNothing) return blanks;
    const bool is_wide = shape_.open == Shape::Open::kWide;
    // The object reader refuses the second, should an instruction read all eight bytes after all.
    blanks.constants = &symbol(is_wide ? symbol_of(Hole::kWide) : "sva_no_such_hole");
    if (is_wide) return blanks;
    blanks.immediate = immediate_ =
        llvm::Function::Create(llvm::FunctionType::get(builder_.getInt32Ty(), false),
                               llvm::GlobalValue::ExternalLinkage, "sva_immediate", module_);
    blanks.is_displacement = shape_.open == Shape::Open::kDisplacement;
    immediate_->setDoesNotAccessMemory();
    immediate_->setDoesNotThrow();
    immediate_->setWillReturn();
    immediate_->setSpeculatable();
    if (shape_.open == Shape::Open::kFarCall) {
      const llvm::ConstantRange far(llvm::APInt(32, kShortCall),
                                    llvm::APInt(32, 1 - kShortCall, /*isSigned=*/true));
      immediate_->addRetAttr(
          llvm::Attribute::get(module_.getContext(), llvm::Attribute::Range, far));
    }
    return blanks;
  }

  void fill_in_immediate() {
    llvm::Function* immediate = module_.getFunction("sva_immediate");
    while (immediate != nullptr && !immediate->use_empty()) {
      auto* call = llvm::cast<llvm::Instruction>(immediate->user_back());
      for (llvm::User* user : llvm::make_early_inc_range(call->users())) {
        if (llvm::isa<llvm::SExtInst>(user) && user->getType()->isIntegerTy(64)) {
          user->replaceAllUsesWith(value_of(Hole::kImmediate));
          llvm::cast<llvm::Instruction>(user)->eraseFromParent();
        }
      }
      call->replaceAllUsesWith(value_of(Hole::kImmediate, 32));
      call->eraseFromParent();
    }
  }

  // The stand-in's index, or else the register is noted as fixed.
  std::optional<unsigned> stand_in(unsigned number) {
    if (number - kFirstStandIn < shape_.stand_ins) return number - kFirstStandIn;
    facts_.fixed_registers |= 1U << number;
    return std::nullopt;
  }

  bool open_registers(const Fragment& fragment) {
    for (const auto [pointer, offset] : fragment.slot_accesses) {
      const auto size = static_cast<std::int64_t>(
          module_.getDataLayout().getTypeStoreSize(llvm::getLoadStoreType(pointer->getUser())));
      for (unsigned number = 0; number < BX_GENERAL_REGISTERS; ++number) {
        if (layout_.general_register(number).meets(offset, size)) stand_in(number);
      }
    }
    if (shape_.stand_ins == 0) return true;
    if (fragment.chooses_vector_register) return false;
    for (const auto [pointer, offset] : fragment.vector_accesses) {
      const Field first = layout_.vector_register(0);
      const std::int64_t number = (offset - first.offset) / first.size;
      if (number >= BX_GENERAL_REGISTERS) return false;
      if (const std::optional<unsigned> n = stand_in(number)) {
        llvm::IRBuilder<> before(llvm::cast<llvm::Instruction>(pointer->getUser()));
        pointer->set(before.CreatePtrAdd(pointer->get(), value_of(Hole::kVector + *n)));
      }
    }
    for (unsigned n = 0; n < shape_.stand_ins; ++n) {
      slots_.move_home(
          layout_.general_register(kFirstStandIn + n),
          builder_.CreatePtrAdd(function_.getArg(kState), value_of(Hole::kRegister + n)));
    }
    return facts_.fixed_registers >> kFirstStandIn == 0;
  }

  // Puts one comparison in the place of the instruction's look-up in the fast-path TLB.
  bool use_stack_page(const Fragment& fragment, llvm::BasicBlock& exit) {
    llvm::Value* word = builder_.CreateSub(
        function_.getArg(kStack), builder_.getInt64(shape_.stack == Shape::Stack::kPushes ? 8 : 0));
    llvm::BasicBlock* inside = llvm::BasicBlock::Create(module_.getContext(), "", &function_);
    builder_.CreateCondBr(builder_.CreateICmpEQ(builder_.CreateAnd(word, ~kWordsOfPage),
                                                function_.getArg(kStackPage)),
                          inside, &exit,
                          llvm::MDBuilder(module_.getContext()).createLikelyBranchWeights());
    builder_.SetInsertPoint(inside);
    std::vector<llvm::LoadInst*> loads;
    for (llvm::Instruction& instruction : llvm::instructions(*fragment.function)) {
      auto* load = llvm::dyn_cast<llvm::LoadInst>(&instruction);
      if (load != nullptr && llvm::is_contained(fragment.fast_view_loads,
                                                llvm::getUnderlyingObject(load->getOperand(0)))) {
        loads.push_back(load);
      }
    }
    const auto is_tag = [](const llvm::LoadInst* load) {
      return load->hasOneUse() && llvm::isa<llvm::ICmpInst>(load->user_back());
    };
    if (loads.size() != 2 || is_tag(loads[0]) == is_tag(loads[1])) return false;
    for (llvm::LoadInst* load : loads) {
      llvm::User* user = load->user_back();
      load->replaceAllUsesWith(is_tag(load) ? user->getOperand(user->getOperand(0) == load ? 1 : 0)
                                            : function_.getArg(kStackDistance));
    }
    return true;
  }

  void begin() {
    slots_.load_all();
    slots_.assume(stack_, function_.getArg(kStack));
    if (shape_.flags_kind != FlagsKind::kUnknown) {
      slots_.assume(layout_.flags_kind, builder_.getInt32(static_cast<int>(shape_.flags_kind)));
    }
    llvm::Value* page = function_.getArg(kPage);
    if (shape_.forms_address) {
      slots_.set(layout_.rip, page);
    } else {
      slots_.set(layout_.rip, builder_.CreateAdd(page, value_of(Hole::kNextOffset)));
      if (instruction_.decoded.modC0() == 0) {
        slots_.set(layout_.general_register(BX_NIL_REGISTER), function_.getArg(kAddress));
      }
    }
    slots_.set(layout_.address_width,
               builder_.getInt32(shape_.stays_in_page ? 64 : kVirtualAddressBits));
    builder_.CreateStore(builder_.getFalse(), taken_);
  }

  void finish() {
    if (shape_.flags_are_dead) slots_.forget(layout_.flags);
    llvm::Value* stack = slots_.get(stack_);
    slots_.forget(stack_);
    slots_.write_all_back();
    const Flow flow = instruction_.flow();
    if (shape_.forms_address) {
      builder_.CreateBr(
          jump_to(Hole::kNext, stack, slots_.get(layout_.general_register(BX_TMP_REGISTER))));
    } else if (flow == Flow::kConditional) {
      builder_.CreateCondBr(builder_.CreateLoad(builder_.getInt1Ty(), taken_),
                            jump_to(Hole::kTaken, stack), jump_to(Hole::kNext, stack),
                            llvm::MDBuilder(module_.getContext()).createBranchWeights(1, 4));
    } else {
      builder_.CreateBr(jump_to(Hole::kNext, stack,
                                flow >= Flow::kIndirectJump ? slots_.get(layout_.rip) : nullptr));
    }
  }

  llvm::BasicBlock* jump_to(Hole hole, llvm::Value* stack, llvm::Value* address = nullptr) {
    llvm::IRBuilder<> tail(llvm::BasicBlock::Create(module_.getContext(), "", &function_));
    std::vector<llvm::Value*> arguments(kArguments, llvm::PoisonValue::get(tail.getInt64Ty()));
    for (const Argument kept : {kSteps, kPage, kView, kState, kStackPage, kStackDistance}) {
      arguments[kept] = function_.getArg(kept);
    }
    arguments[kStack] = stack;
    if (address != nullptr) arguments[kAddress] = address;
    llvm::CallInst* call = tail.CreateCall(&declare(symbol_of(hole)), arguments);
    call->setCallingConv(llvm::CallingConv::PreserveNone);
    call->setTailCallKind(llvm::CallInst::TCK_MustTail);
    tail.CreateRetVoid();
    return tail.GetInsertBlock();
  }

  void learn_flags() {
    const llvm::DataLayout& sizes = module_.getDataLayout();
    std::int64_t written = 0;
    for (llvm::Instruction& access : llvm::instructions(function_)) {
      const llvm::Value* pointer = llvm::getLoadStorePointerOperand(&access);
      llvm::APInt distance(64, state_bias());
      if (pointer == nullptr || pointer->stripAndAccumulateConstantOffsets(sizes, distance, true) !=
                                    function_.getArg(kState)) {
        continue;
      }
      const std::int64_t offset = distance.getSExtValue();
      const auto size =
          static_cast<std::int64_t>(sizes.getTypeStoreSize(llvm::getLoadStoreType(&access)));
      if (!layout_.flags.meets(offset, size)) continue;
      if (llvm::isa<llvm::LoadInst>(access)) {
        facts_.reads_flags = true;
        continue;
      }
      written += size;
      if (!layout_.flags_kind.meets(offset, size)) continue;
      auto* kind = llvm::dyn_cast<llvm::ConstantInt>(access.getOperand(0));
      facts_.flags_kind = kind != nullptr && facts_.flags_kind == FlagsKind::kUnchanged
                              ? static_cast<FlagsKind>(kind->getZExtValue())
                              : FlagsKind::kUnknown;
    }
    facts_.writes_flags = written != 0;
    facts_.replaces_flags = written == layout_.flags.size && !facts_.reads_flags;
  }

  const Shape& shape_;
  const Instruction instruction_;
  const StateLayout& layout_ = StateLayout::get();
  const Field stack_ = layout_.general_register(BX_64BIT_REG_RSP);
  llvm::Module& module_;
  Importer importer_;
  Specialiser specialiser_;
  llvm::Function& function_;
  llvm::IRBuilder<> builder_;
  llvm::Value* cpu_;
  llvm::Value* taken_;
  Slots slots_;
  llvm::Function* immediate_ = nullptr;
  std::size_t probes_opened_ = 0;
  StencilFacts facts_;
};

}  // namespace

StencilMaker::StencilMaker(std::span<const std::span<const std::byte>> probe_bitcode,
                           bool models_cache)
    : generator_(std::make_unique<CodeGenerator>()),
      library_(std::make_unique<Library>(probe_bitcode)),
      models_cache_(models_cache) {}

StencilMaker::~StencilMaker() = default;

std::optional<Stencil> StencilMaker::make(const Shape& shape, const MatchingProbes* probes) {
  const std::unique_ptr<llvm::Module> module = generator_->new_module("", library_->context());
  Draft draft(shape, probes, *library_, *module, models_cache_);
  if (!draft.write()) return std::nullopt;
  generator_->optimiser().optimise(draft.function(), *library_);
  const StencilFacts facts = draft.complete();
  std::optional<Stencil> stencil = read_stencil(generator_->object_file(*module));
  if (!stencil || !tighten(*stencil)) return std::nullopt;
  stencil->facts = facts;
  for (Patch& patch : stencil->patches) {
    if (patch.hole == Hole::kValue) patch.hole = Hole::kProbeState + patch.index;
  }
  return stencil;
}

}  // namespace cpu
