// Runs in a guest, and uses each way in which BPF bends the kernel's control flow: tail calls,
// trampolines before and around a function, and the XDP dispatcher.
#include <bpf/bpf.h>
#include <bpf/btf.h>
#include <stdbool.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define OP(opcode, to, from, offset, value) \
  ((struct bpf_insn){                       \
      .code = (opcode), .dst_reg = (to), .src_reg = (from), .off = (offset), .imm = (value)})
#define SET(to, value) OP(BPF_ALU64 | BPF_MOV | BPF_K, to, 0, 0, value)
#define LOAD(size, to, from, offset) OP(BPF_LDX | BPF_MEM | (size), to, from, offset, 0)
#define WIDE(to, kind, value) OP(BPF_LD | BPF_DW | BPF_IMM, to, kind, 0, value), OP(0, 0, 0, 0, 0)
#define EXIT OP(BPF_JMP | BPF_EXIT, 0, 0, 0, 0)

enum { kAnswer = 42, kPacketSize = 64 };

static int load(enum bpf_prog_type type, const struct bpf_insn* code, size_t count,
                struct bpf_prog_load_opts options) {
  static char log[1 << 16];
  options.sz = sizeof options;
  options.log_buf = log;
  options.log_size = sizeof log;
  const int program = bpf_prog_load(type, NULL, "GPL", code, count, &options);
  if (program < 0) {
    printf("the verifier says: %s\n", log);
  }
  return program;
}

static int load_plain(enum bpf_prog_type type, const struct bpf_insn* code, size_t count) {
  return load(type, code, count, (struct bpf_prog_load_opts){0});
}

static bool answers(int program, int repeat) {
  static const char packet[kPacketSize];
  struct bpf_test_run_opts run = {
      .sz = sizeof run, .data_in = packet, .data_size_in = sizeof packet, .repeat = repeat};
  return bpf_prog_test_run_opts(program, &run) == 0 && run.retval == kAnswer;
}

// A constant index becomes a patched jump, and any other an indirect one.
static bool tail_call_works(struct bpf_insn set_index, int index) {
  const int table = bpf_map_create(BPF_MAP_TYPE_PROG_ARRAY, NULL, 4, 4, kPacketSize + 1, NULL);
  const struct bpf_insn callee[] = {SET(0, kAnswer), EXIT};
  const struct bpf_insn caller[] = {set_index, WIDE(2, BPF_PSEUDO_MAP_FD, table),
                                    OP(BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_tail_call), SET(0, 0),
                                    EXIT};
  const int first = load_plain(BPF_PROG_TYPE_SOCKET_FILTER, caller, COUNT(caller));
  const int second = load_plain(BPF_PROG_TYPE_SOCKET_FILTER, callee, COUNT(callee));
  return bpf_map_update_elem(table, &index, &second, BPF_ANY) == 0 && answers(first, 1);
}

static bool dispatcher_works(void) {
  const struct bpf_insn code[] = {SET(0, kAnswer), EXIT};
  return answers(load_plain(BPF_PROG_TYPE_XDP, code, COUNT(code)), 2);
}

// The traced function sleeps, so its frames are switched away from and back to.
static bool trampoline_works(const struct btf* types, enum bpf_attach_type when) {
  const int counter = bpf_map_create(BPF_MAP_TYPE_ARRAY, NULL, 4, 8, 1, NULL);
  const struct bpf_insn code[] = {WIDE(1, BPF_PSEUDO_MAP_VALUE, counter),
                                  OP(BPF_ST | BPF_MEM | BPF_DW, 1, 0, 0, kAnswer), SET(0, 0), EXIT};
  const int program =
      load(BPF_PROG_TYPE_TRACING, code, COUNT(code),
           (struct bpf_prog_load_opts){
               .expected_attach_type = when,
               .attach_btf_id = btf__find_by_name_kind(types, "hrtimer_nanosleep", BTF_KIND_FUNC)});
  const int link = bpf_raw_tracepoint_open(NULL, program);
  const int key = 0;
  long seen = 0;
  nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
  close(link);
  return link >= 0 && bpf_map_lookup_elem(counter, &key, &seen) == 0 && seen == kAnswer;
}

static bool report(const char* what, bool worked) {
  printf("bpf-flow: %s %s\n", what, worked ? "worked" : "FAILED");
  return worked;
}

int main(void) {
  const struct btf* types = btf__load_vmlinux_btf();
  const int ethernet_header = 14;
  bool worked = report("types", types != NULL);
  worked &= report("direct tail call", tail_call_works(SET(3, 1), 1));
  worked &= report("indirect tail call",
                   tail_call_works(LOAD(BPF_W, 3, 1, offsetof(struct __sk_buff, len)),
                                   kPacketSize - ethernet_header));
  worked &= report("dispatcher", dispatcher_works());
  worked &= report("fentry", types != NULL && trampoline_works(types, BPF_TRACE_FENTRY));
  worked &= report("fexit", types != NULL && trampoline_works(types, BPF_TRACE_FEXIT));
  return worked ? 0 : 1;
}
