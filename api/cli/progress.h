/* One line on the terminal that shows how far a long transfer has come. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "api/client/client.h"

struct progress_line {
    const char *activity; /* such as "Sending" */
    const char *waiting;  /* what the daemon does once it has all of an upload, or NULL */
    uint64_t total_bytes; /* or 0 if that is not known */

    struct transfer watched;
    _Atomic uint64_t bytes;
    atomic_bool has_sent_all;
    bool is_shown;
    int stop_fd;
    pthread_t thread;
};

/*
 * Counts the transfer's upload, or else its download. It shows nothing with --quiet, or unless
 * standard error is a terminal.
 */
void progress_start(struct progress_line *line, const json_t *flags, struct transfer *transfer);

/* Clears the line. It can be called again. */
void progress_stop(struct progress_line *line);
#define AUTO_PROGRESS __attribute__((cleanup(progress_stop)))

/* What is left to read of a regular file, and otherwise 0. */
uint64_t progress_total_of(int fd);

#define QUIET_PROGRESS_FLAG                                                                        \
    {                                                                                              \
        "quiet", 'q', FLAG_SWITCH, NULL, "show no progress"                                        \
    }
