/*
 * Root images. A token has names of its own, which hide those of the operator's images that it may
 * use. An imported image hides a built-in one.
 */
#pragma once

#include "api/common/streams.h"
#include "api/daemon/service/caller.h"
#include "api/daemon/store/images.h"

MUST_CHECK struct error *service_get_image(const struct caller *caller, const char *name,
                                           struct image *image);

/* The first whose name sorts after `after`. Leaves `*image` alone if there is none. */
MUST_CHECK struct error *service_next_image(const struct caller *caller, const char *after,
                                            struct image *image);

/*
 * `reference` says which image, where the archive holds several. It may be NULL. `*image` may come
 * with its `built_in` set.
 */
MUST_CHECK struct error *service_import_image(const struct caller *caller, const char *name,
                                              const char *reference, struct input archive,
                                              struct image *image);

/*
 * The same under `name`, which may be NULL, and under the tags that the archive has for the image.
 * The array `names` receives them all, and `*image` has the first. Tags that are the names of
 * built-in images go to the array `skipped` instead.
 */
MUST_CHECK struct error *service_import_tagged_image(const struct caller *caller, const char *name,
                                                     const char *reference, struct input archive,
                                                     struct image *image, json_t *names,
                                                     json_t *skipped);

/* `*image` comes with its `build`. The limit on imports at once is not for it: builds have theirs.
 */
MUST_CHECK struct error *service_import_built_image(const struct caller *caller, const char *name,
                                                    struct input archive, struct image *image);

MUST_CHECK struct error *service_delete_image(const struct caller *caller, const char *name);

/* For service/: whether the caller may have an image of that name. */
MUST_CHECK struct error *service_check_image_name(const struct caller *caller, const char *name);

/*
 * For service/: one that the caller may use. A built-in one is copied into the store first. If
 * another request is doing so, a `deadline_us` that is not 0 ends the wait with ETIMEDOUT.
 */
MUST_CHECK struct error *service_pin_image(const struct caller *caller, const char *name,
                                           uint64_t deadline_us, struct image *image,
                                           struct image_pin *pin);

/* For service/: records a further name for a file that the caller has pinned. */
MUST_CHECK struct error *service_name_image(const struct caller *caller, const struct image *image);

/*
 * For service/: stores the nameless file `fd`, with the name, digest, config and owner of `image`.
 */
MUST_CHECK struct error *service_keep_image(const struct caller *caller, int fd,
                                            struct image *image);
