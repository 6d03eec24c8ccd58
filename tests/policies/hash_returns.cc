// A policy with a probe on every return in the kernel. Its multiplier is easy to find in a region's
// IR, which shows that the JIT inlined it.
#include <sva/policy.h>

class HashReturns final : public sva::Policy {
 public:
  void arm(sva::Context& context) override {
    context.probe<&HashReturns::on_return>(
        {.instruction_class = sva::InstructionClass::kReturn, .privilege = sva::Privilege::kKernel},
        *this);
  }

  sva::Verdict on_return(const sva::Instruction& instruction) {
    hash_ = (hash_ ^ instruction.target) * 1234567890123456789;
    return sva::Verdict::allow();
  }

  void visit(sva::StateVisitor& visitor) override { visitor.field("hash", hash_); }

 private:
  std::uint64_t hash_ = 0;
};

sva::PolicyDefinition hash_returns() {
  return {.name = "hash-returns",
          .summary = "hashes the targets of the kernel's returns",
          .make = [] { return std::make_unique<HashReturns>(); }};
}
