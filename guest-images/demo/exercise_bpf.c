// Makes the kernel generate and patch code in each way that BPF has: the JIT, a tail call, a
// trampoline on a kernel function, and the XDP dispatcher. Prints what each gave.
#include <linux/bpf.h>
#include <linux/btf.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LOAD(code, traced) load(code, sizeof(code) / sizeof(code[0]), traced)
#define SET(reg, value) {BPF_ALU64 | BPF_MOV | BPF_K, reg, 0, 0, value}
#define RETURN(value) SET(0, value), {BPF_JMP | BPF_EXIT, 0, 0, 0, 0}

static int bpf(int command, union bpf_attr* attributes) {
  const long result = syscall(SYS_bpf, command, attributes, sizeof(*attributes));
  if (result < 0) {
    perror("bpf");
    exit(1);
  }
  return (int)result;
}

// An XDP program, or with `traced` one that runs when that function returns.
static int load(const struct bpf_insn* code, unsigned size, unsigned traced) {
  union bpf_attr program;
  memset(&program, 0, sizeof(program));
  program.prog_type = traced ? BPF_PROG_TYPE_TRACING : BPF_PROG_TYPE_XDP;
  program.expected_attach_type = traced ? BPF_TRACE_FEXIT : 0;
  program.attach_btf_id = traced;
  program.insns = (uintptr_t)code;
  program.insn_cnt = size;
  program.license = (uintptr_t)"GPL";
  return bpf(BPF_PROG_LOAD, &program);
}

static unsigned run(int program, unsigned repeats) {
  static char packet[64];
  union bpf_attr test;
  memset(&test, 0, sizeof(test));
  test.test.prog_fd = program;
  test.test.data_in = (uintptr_t)packet;
  test.test.data_size_in = sizeof(packet);
  test.test.repeat = repeats;
  bpf(BPF_PROG_TEST_RUN, &test);
  return test.test.retval;
}

// In the kernel's BTF.
static unsigned id_of_function(const char* name) {
  static uint32_t words[4 << 20];
  FILE* file = fopen("/sys/kernel/btf/vmlinux", "rb");
  if (!file || fread(words, 1, sizeof(words), file) == 0) {
    return 0;
  }
  // By kind: the words that follow a type, and those for each of its members.
  static const uint8_t fixed[32] = {
      [BTF_KIND_INT] = 1, [BTF_KIND_ARRAY] = 3, [BTF_KIND_VAR] = 1, [BTF_KIND_DECL_TAG] = 1};
  static const uint8_t each[32] = {
      [BTF_KIND_STRUCT] = 3,     [BTF_KIND_UNION] = 3,   [BTF_KIND_ENUM] = 2,
      [BTF_KIND_FUNC_PROTO] = 2, [BTF_KIND_DATASEC] = 3, [BTF_KIND_ENUM64] = 3};
  const struct btf_header* header = (void*)words;
  const char* strings = (char*)words + header->hdr_len + header->str_off;
  const uint32_t* type = words + (header->hdr_len + header->type_off) / 4;
  for (unsigned id = 1; (char*)type < strings; ++id) {
    const unsigned kind = BTF_INFO_KIND(type[1]);
    if (kind == BTF_KIND_FUNC && strcmp(strings + type[0], name) == 0) {
      return id;
    }
    type += 3 + fixed[kind] + each[kind] * BTF_INFO_VLEN(type[1]);
  }
  return 0;
}

int main(void) {
  static union bpf_attr map = {
      .map_type = BPF_MAP_TYPE_PROG_ARRAY, .key_size = 4, .value_size = 4, .max_entries = 1};
  const int table = bpf(BPF_MAP_CREATE, &map);
  const struct bpf_insn two[] = {RETURN(2)};
  const struct bpf_insn zero[] = {RETURN(0)};
  const struct bpf_insn tail_call[] = {{BPF_LD | BPF_DW | BPF_IMM, 2, BPF_PSEUDO_MAP_FD, 0, table},
                                       {0},
                                       SET(3, 0),
                                       {BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_tail_call},
                                       RETURN(1)};
  const int caller = LOAD(tail_call, 0);
  const int callee = LOAD(two, 0);
  printf("compiled: %u\n", run(caller, 1));

  const int key = 0;
  union bpf_attr entry;
  memset(&entry, 0, sizeof(entry));
  entry.map_fd = table;
  entry.key = (uintptr_t)&key;
  entry.value = (uintptr_t)&callee;
  bpf(BPF_MAP_UPDATE_ELEM, &entry);
  printf("tail call: %u\n", run(caller, 1));
  printf("dispatched: %u\n", run(callee, 2));

  union bpf_attr link;
  memset(&link, 0, sizeof(link));
  link.raw_tracepoint.prog_fd = LOAD(zero, id_of_function("ksys_sync"));
  bpf(BPF_RAW_TRACEPOINT_OPEN, &link);
  sync();
  puts("trampoline attached");
  return 0;
}
