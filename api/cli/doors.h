/* The sockets that the flags of `cloche serve` ask for. */
#pragma once

#include "api/daemon/server.h"

struct doors {
    struct listeners listeners;
    const char *paths[LISTENER_COUNT]; /* of those that have been made in the file system */
};

#define DOORS_CLOSED                                                                               \
    {                                                                                              \
        {                                                                                          \
            {                                                                                      \
                -1, -1, -1                                                                         \
            }                                                                                      \
        }                                                                                          \
    }

/* Checks the flags, and reads the certificate and its key. */
MUST_CHECK struct error *doors_prepare(const json_t *flags, struct doors *doors);

/* The operator's comes last, so that whoever waits for that finds the others open. */
MUST_CHECK struct error *doors_open(const json_t *flags, const char *socket_path,
                                    struct doors *doors);

/* Also removes the sockets' files. */
void doors_close(struct doors *doors);
