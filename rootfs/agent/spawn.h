/* Starts a program at the least cost: the child borrows the agent's memory until it has exec'd. */
#pragma once

#include "rootfs/agent/identity.h"

struct spawn {
    const struct message *request; /* an EXEC */
    const struct context *context;
    int stdio[3];
    bool terminal; /* stdio is a terminal, which is to control the new session */
    int cgroup_procs_fd;
};

/* `*pid` is set before the child runs, so whoever reaps it can know it, even after a failure. */
MUST_CHECK struct error *spawn(const struct spawn *settings, pid_t *pid);
