// What the attacks on protected programs share. They are stimuli for the emulated demo guest: never
// load one on a real machine.
#ifndef SVA_DEMO_GHOST_VICTIM_H
#define SVA_DEMO_GHOST_VICTIM_H

#include <linux/delay.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/sched/signal.h>

struct attack {
  const char* name;
  int (*run)(struct task_struct* victim);
};

static char* attack = "";
module_param(attack, charp, 0);
static int pid;
module_param(pid, int, 0);

// Runs the chosen attack once the victim sleeps in a system call.
static inline int run_attack(const struct attack* attacks) {
  struct task_struct* victim = get_pid_task(find_vpid(pid), PIDTYPE_PID);
  int result = -EINVAL;

  if (!victim) {
    return -ESRCH;
  }
  while (task_is_running(victim)) {
    msleep(1);
  }
  for (; victim->mm && attacks->name; ++attacks) {
    if (strcmp(attacks->name, attack) == 0) {
      result = attacks->run(victim);
    }
  }
  put_task_struct(victim);
  return result;
}

#endif
