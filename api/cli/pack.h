/* A local file or tree as a tar. Sockets and device nodes are left out. */
#pragma once

#include "api/cli/inventory.h"

struct packing {
    const char *path;
    const char *name; /* of its top in the tar; may be "." for a directory */
    bool follows_top, follows_all;
    struct inventory *inventory; /* gets the names below the top; may be NULL */
};

/* A worker's `work`, for a `struct packing`. After a failure the tar has no end marker. */
MUST_CHECK struct error *pack_tree(void *packing, int fd);

/* A worker's `work`: a tar of one empty directory with the given name, which anyone may fill. */
MUST_CHECK struct error *pack_shared_directory(void *name, int fd);
