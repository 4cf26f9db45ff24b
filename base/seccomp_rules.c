/* The system calls behind base/ and the C library. */
#include <errno.h>
#include <linux/futex.h>
#include <linux/io_uring.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "base/seccomp_policy.h"

#define FUTEX_IS(operation)                                                                        \
    {                                                                                              \
        1, SCMP_CMP_MASKED_EQ, (uint32_t)FUTEX_CMD_MASK, operation                                 \
    }

#define ADVICE_GUARD_INSTALL 102 /* of Linux 6.13 */

#define THREAD_FLAGS                                                                               \
    (CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM |            \
     CLONE_SETTLS | CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID)

#define ALLOW_REGISTER(operation, reason)                                                          \
    ALLOW_IF(io_uring_register, reason, ARGUMENT_IS(1, operation))

/* clang-format off */
const struct seccomp_rule rules_of_runtime[] = {
    ALLOW(brk, "malloc"),
    ALLOW_IF(mmap, "malloc, and guest memory: never executable, never shared",
             ARGUMENT_LACKS(2, PROT_EXEC), ARGUMENT_LACKS(3, MAP_SHARED)),
    ALLOW(mremap, "realloc of a large block"),
    ALLOW(munmap, "free of a large block"),
    ALLOW_IF(futex, "semaphores and condition variables", FUTEX_IS(FUTEX_WAIT_BITSET)),
    ALLOW_IF(futex, "a contended mutex", FUTEX_IS(FUTEX_WAIT)),
    ALLOW_IF(futex, "ending any of those waits", FUTEX_IS(FUTEX_WAKE)),
    ALLOW(clock_gettime, "hosts whose clock the vDSO cannot read"),
    ALLOW(write, "eventfds"),
    ALLOW(close, "descriptors that have served"),
    ALLOW(restart_syscall, "a wait that SIGSTOP or a debugger has interrupted"),
    ALLOW(rt_sigreturn, "the end of a signal handler"),
    ALLOW(exit_group, "the end of the process"),
#ifdef __SANITIZE_ADDRESS__
    ALLOW(madvise, "the sanitizer gives back shadow memory"),
    ALLOW(getpid, "the heading of the sanitizer's report"),
    ALLOW(gettid, "the sanitizer's list of threads"),
    ALLOW(sched_yield, "the sanitizer's locks"),
    ALLOW(sched_getaffinity, "the sanitizer looks up a new thread's stack"),
    ALLOW(sigaltstack, "the sanitizer's stack for a new thread's faults"),
    REFUSE(open, ENOENT, "the sanitizer looks for symbols"),
    REFUSE(openat, ENOENT, "the same, on arm64"),
#endif
    {0},
};

const struct seccomp_rule rules_to_start_threads[] = {
    REFUSE(clone3, ENOSYS, "a filter cannot read its flags; the C library then calls clone"),
    ALLOW_IF(clone, "a thread, and no process or namespace", ARGUMENT_IS(0, THREAD_FLAGS)),
    ALLOW_IF(mprotect, "a stack beside its guard page", ARGUMENT_LACKS(2, PROT_EXEC)),
    ALLOW(rt_sigaction, "the C library's own signals, set up with the first thread"),
    ALLOW(rt_sigprocmask, "signals are blocked until the thread has started"),
    ALLOW(set_robust_list, "the C library, in each new thread"),
    ALLOW(rseq, "the C library, in each new thread"),
    ALLOW_IF(madvise, "that guard page, from glibc 2.42 on", ARGUMENT_IS(2, ADVICE_GUARD_INSTALL)),
    {0},
};

const struct seccomp_rule rules_to_confine_further[] = {
    ALLOW_IF(prctl, "the thread's name", ARGUMENT_IS(0, PR_SET_NAME)),
    ALLOW_IF(seccomp, "the thread's own, narrower filter",
             ARGUMENT_IS(0, SECCOMP_SET_MODE_FILTER), ARGUMENT_IS(1, 0)),
    {0},
};

const struct seccomp_rule rules_to_make_a_loop[] = {
    ALLOW(eventfd2, "what wakes the loop"),
    ALLOW(io_uring_setup, "the ring"),
    ALLOW_IF(mmap, "the ring's queues", ARGUMENT_LACKS(2, PROT_EXEC)),
    ALLOW_IF(prlimit64, "the size of the file table", ARGUMENT_IS(0, 0)),
    ALLOW_REGISTER(IORING_REGISTER_FILES2, "the file table"),
    ALLOW_REGISTER(IORING_REGISTER_IOWQ_MAX_WORKERS, "the cap on workers"),
    ALLOW_REGISTER(IORING_REGISTER_RESTRICTIONS, "the opcodes in use"),
    {0},
};

const struct seccomp_rule rules_to_turn_a_loop[] = {
    ALLOW(io_uring_enter, "submitting, and waiting for completions"),
    ALLOW_REGISTER(IORING_REGISTER_ENABLE_RINGS, "the first turn"),
    ALLOW_REGISTER(IORING_REGISTER_FILES_UPDATE, "files come and go"),
    {0},
};
/* clang-format on */
