/* KVM's record of the pages that vCPUs have written. For the control thread. */
#pragma once

#include "base/guest_memory.h"

struct dirty_log;

/* Gives KVM the memory, with a slot for each region, and has it log them. */
MUST_CHECK struct error *dirty_log_new(int vm_fd, struct guest_memory *memory,
                                       struct dirty_log **log);

/*
 * For a memory of zeros that is about to boot: does without the log, and so with huge pages, until
 * the first collection. That then has every page that was touched.
 */
MUST_CHECK struct error *dirty_log_postpone(struct dirty_log *log);

/* Adds to `pages` all that were written since the last collection, and perhaps a few more. */
MUST_CHECK struct error *dirty_log_collect(struct dirty_log *log, struct bitmap *pages);

/*
 * The same, for a reset. A page's first write after a collection costs the guest a fault, which is
 * more than its copy costs a reset. So the pages that the last two episodes both wrote, if they are
 * few, stay writable and count as written from now on.
 */
MUST_CHECK struct error *dirty_log_collect_episode(struct dirty_log *log, struct bitmap *pages);
