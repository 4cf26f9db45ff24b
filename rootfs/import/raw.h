/* An ext4 image that is ready-made, and is taken as it is. */
#pragma once

#include "rootfs/import/stream.h"

#define RAW_HEAD_BYTES 2048 /* up to the end of the superblock */

bool raw_is_ext4(struct span head);

/* Copies a stream with such a head into the empty file `fd`, leaving holes for its zeros. */
MUST_CHECK struct error *raw_copy(struct stream *stream, int fd);
