/* Moves trees between this machine and a guest. */
#pragma once

#include "api/cli/pack.h"
#include "api/cli/unpack.h"
#include "api/cli/verb.h"

/* Not by name, which an image without /etc/passwd does not know. */
#define GUEST_ROOT "0"

struct guest_path {
    struct client *client;
    const char *vm, *path;
    const char *user;  /* whose rights the call has; NULL for the image's user */
    const char *owner; /* of what is written; NULL for `user` */
    bool keep_owners;
};

/* --max-size. */
extern const struct flag download_flags[];

/* A transfer to or from the archive at that path. */
MUST_CHECK struct error *guest_tree_transfer(const struct guest_path *guest,
                                             const struct transfer *transfer);

/* The same, with `work` writing (PUT) or reading (GET) the tar. */
MUST_CHECK struct error *guest_tree_stream(const struct guest_path *guest, const char *method,
                                           struct error *(*work)(void *context, int fd),
                                           void *context);
