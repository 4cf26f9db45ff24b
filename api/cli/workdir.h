/* `cloche run --workdir`: the command works on a copy of a directory, and its changes are listed.
 */
#pragma once

#include "api/cli/verb.h"

extern const struct flag workdir_flags[];

/* Finds what is wrong with those flags before a VM is started for nothing. */
MUST_CHECK struct error *workdir_check(const json_t *flags);

/* In place of session_run. */
MUST_CHECK struct error *workdir_run(struct invocation *invocation, const char *vm, json_t *request,
                                     int signal_fd);
