/*
 * Moves a command's input and output until it ends, and keeps its deadline. Output goes to the
 * caller's channel, at the caller's pace. Without a channel, or once it is lost, the command is a
 * background process and its output goes to its log.
 */
#pragma once

#include "rootfs/agent/processes.h"

struct pump {
    struct process *process; /* a reference */
    struct channel *channel;
    bool live;            /* send output as it comes, rather than by the chunk */
    uint64_t deadline_us; /* or 0 */
    int discard_epoll_fd; /* takes the pipes of children that outlive a foreground command */

    int outputs[STREAM_COUNT];
    int write_ends[STREAM_COUNT]; /* of pipes, held so that an exit wakes the pump once and not
                                     twice */
    uint64_t allowance[STREAM_COUNT];

    int input_fd;      /* while input that follows the request is wanted */
    struct span input; /* received and not yet written */
};

/* Returns with the process finished. Queues its status on the channel, if that is still there. */
void pump_run(struct pump *pump);

void pump_free(struct pump *pump);
DEFINE_AUTO(struct pump *, pump_free)
