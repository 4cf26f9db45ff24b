/* A command in a VM, joined to this program's standard streams. */
#pragma once

#include "api/cli/verb.h"

/* The exit codes that stand for a failure of `cloche` rather than of the command, as Docker's. */
#define EXIT_CLOCHE_FAILED 125
#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127

/* -i, -t, -w, -u and --timeout. */
extern const struct flag command_flags[];

/* The body of an exec, from those flags, --env, and `words`, which end with NULL. */
MUST_CHECK struct error *session_request(const struct invocation *invocation, char **words,
                                         json_t **request);

/*
 * From now on SIGINT, SIGTERM and SIGHUP do not end the program, but make `*fd` readable. Call it
 * before starting a thread.
 */
MUST_CHECK struct error *session_catch_signals(int *fd);

/*
 * Runs the command and sets the invocation's exit code: its own, or after a signal on `signal_fd`
 * 128 and that signal. With --json, prints the whole result at the end instead of streaming it.
 */
MUST_CHECK struct error *session_run(struct invocation *invocation, const char *vm, json_t *request,
                                     int signal_fd);

/* The same, but with --json it hands over that result, if there is one, instead of printing it. */
MUST_CHECK struct error *session_collect(struct invocation *invocation, const char *vm,
                                         json_t *request, int signal_fd, json_t **result);

/* Takes an error. One that a signal caused becomes the invocation's exit code and no error. */
MUST_CHECK struct error *session_absorb_signal(struct invocation *invocation, int signal_fd,
                                               struct error *error);

/* Prints a background process's output from its start to its end. */
MUST_CHECK struct error *session_follow(struct client *client, const char *vm, const char *process);
