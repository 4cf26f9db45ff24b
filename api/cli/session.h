/* A command in a VM, joined to this program's standard streams. */
#pragma once

#include "api/cli/verb.h"

/* Exit codes for a failure of `cloche` rather than of the command. They match Docker's. */
#define EXIT_CLOCHE_FAILED 125
#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127

/* clang-format off */
#define SERVICE_FLAG {"service", 0, FLAG_TEXT, "NAME", "in this container of the VM", "service"}
/* clang-format on */

/* -i, -t, -w, -u, --service and --timeout. */
extern const struct flag command_flags[];

/* Builds the body of an exec request from those flags, --env and `words`, which end with NULL. */
MUST_CHECK struct error *session_request(const struct invocation *invocation, char **words,
                                         json_t **request);

/*
 * From now on SIGINT, SIGTERM and SIGHUP do not end the program, but make `*fd` readable. Call it
 * before starting a thread.
 */
MUST_CHECK struct error *session_catch_signals(int *fd);

/*
 * Runs the command, and sets the invocation's exit code to the command's, or to 128 + N after
 * signal N on `signal_fd`. With --json it prints the whole result at the end instead of streaming.
 */
MUST_CHECK struct error *session_run(struct invocation *invocation, const char *vm, json_t *request,
                                     int signal_fd);

/* Runs the command with its output passed on. A `stdin` in the request is in base64. */
MUST_CHECK struct error *session_stream(struct client *client, const char *vm, json_t *request,
                                        int signal_fd, int *exit_code);

/* As session_run, but with --json it stores the result in `*result` instead of printing it. */
MUST_CHECK struct error *session_collect(struct invocation *invocation, const char *vm,
                                         json_t *request, int signal_fd, json_t **result);

/* If a signal caused `error`, frees it and sets the exit code to 128 + N. Else returns it. */
MUST_CHECK struct error *session_signal_to_exit_code(struct invocation *invocation, int signal_fd,
                                                     struct error *error);

/* Prints a background process's output from `offset` to its end. */
MUST_CHECK struct error *session_follow(struct client *client, const char *vm, const char *process,
                                        int64_t offset);

/* Starts the command as a background process. */
MUST_CHECK struct error *session_detach(struct client *client, const char *vm, json_t *request,
                                        json_t **process);
