/* What the calls about files and about trees share. */
#pragma once

#include <sys/stat.h>

#include "rootfs/agent/agent.h"

/* Begins an ENTRY called `name`, for the file at `path` that `status` describes. */
void entry_queue(struct channel *channel, const char *name, const char *path,
                 const struct stat *status);

/* Sends up to `limit` bytes of a file as DATA. */
MUST_CHECK struct error *entry_send_content(struct call *call, int fd, const char *path,
                                            uint64_t limit);

MUST_CHECK struct error *entry_write_content(int fd, const char *path, struct span data);

/* Who is to own new files. Both are -1 where the request names nobody. */
struct owner {
    uid_t uid;
    gid_t gid;
};

MUST_CHECK struct error *entry_requested_owner(const struct call *call, struct owner *owner);
