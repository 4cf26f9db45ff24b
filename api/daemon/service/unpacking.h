/* For service/: has a confined process unpack what the caller uploads. */
#pragma once

#include "api/daemon/process/importer.h"
#include "api/daemon/service/caller.h"

/* The wait for it ends when the caller hangs up, or when its files reach the disk's reserve. */
MUST_CHECK struct error *unpacking_start(const struct caller *caller,
                                         const struct importer_job *job, struct input upload,
                                         struct importer **importer);

/*
 * Makes a nameless file of an uploaded image, and sets the digest and the config of `image`.
 * `reference` may be NULL. The upload may unpack to `bytes_max`. The array `tags`, unless it is
 * NULL, gains those of the archive's names for the image that it lacks.
 */
MUST_CHECK struct error *unpacking_make_image(const struct caller *caller, struct input upload,
                                              const char *reference, uint64_t bytes_max,
                                              struct image *image, json_t *tags, int *fd);
