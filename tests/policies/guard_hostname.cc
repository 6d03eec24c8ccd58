// A whole policy, written against the public header alone: the host's name may be set only once.
#include <sva/policy.h>

class GuardHostname final : public sva::Policy {
 public:
  void arm(sva::Context& context) override {
    const auto names = context.guest().symbol("init_uts_ns");
    const auto offset = context.guest().field_offset("uts_namespace", "name.nodename");
    const auto handler = context.guest().symbol("__x64_sys_sethostname");
    if (!names || !offset || !handler) {
      throw sva::CannotArm("the kernel keeps its host name elsewhere");
    }
    context.probe<&GuardHostname::count>({.address = handler}, *this);
    context.watch({.first = context.guest().translate(*names + *offset).value(), .size = 64},
                  sva::Access::kWrite, [this, &context](const sva::MemoryAccess& write) {
                    if (calls_ <= 1) {
                      return sva::Verdict::allow();
                    }
                    return context.report({.rule = "renamed", .physical = write.bytes.first});
                  });
  }

  sva::Verdict count(const sva::Instruction& /*entry*/) {
    ++calls_;
    return sva::Verdict::allow();
  }

  void visit(sva::StateVisitor& visitor) override { visitor.field("calls", calls_); }

 private:
  std::uint64_t calls_ = 0;
};

sva::PolicyDefinition guard_hostname() {
  return {.name = "guard-hostname", .summary = "the host's name is set once", .make = [] {
            return std::make_unique<GuardHostname>();
          }};
}
