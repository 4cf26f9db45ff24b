/*
 * Root images. A name stands for a digest and a configuration, and the digest for an immutable ext4
 * file in the state directory. The file stays while a name, a VM or a snapshot refers to it.
 *
 * A configuration is {"env": ["NAME=value", …], "user": …, "workdir": …}, each member optional.
 */
#pragma once

#include "api/daemon/store.h"

#define IMAGE_DEFAULT "default"

/* Brings a built-in image into the store if it is not there, or has been rebuilt. May take long. */
MUST_CHECK struct error *images_prepare(struct store *store, const char *assets, const char *name);

/*
 * The image's row, with "digest" and "config". To keep the file from being collected, hold the
 * store's lock from before this call until a row of your own refers to the digest.
 */
MUST_CHECK struct error *images_find(struct store *store, const char *name, json_t **image);

/* Gives a name to the finished file `fd`, which was opened with O_TMPFILE in the images directory.
 */
MUST_CHECK struct error *images_add(struct store *store, const char *name, const char *digest,
                                    const json_t *config, bool built_in, int fd);

MUST_CHECK struct error *images_open(struct store *store, const char *digest, int *fd);

/* Removes the file unless something refers to it. */
void images_release(struct store *store, const char *digest);
MUST_CHECK struct error *images_sweep(struct store *store);
