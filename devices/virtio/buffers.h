/*
 * Guest buffers seen as one run of bytes. The list is the host's copy, so it cannot change; the
 * bytes are the guest's, so copy them out before checking them.
 */
#pragma once

#include <sys/uio.h>

#include "base/util.h"

struct buffers {
    const struct iovec *parts;
    size_t count;
    size_t size;
};

/* Both return false, and copy nothing, unless the whole range is there. */
MUST_CHECK bool buffers_read(const struct buffers *buffers, size_t offset, void *data, size_t size);
MUST_CHECK bool buffers_write(const struct buffers *buffers, size_t offset, const void *data,
                              size_t size);

void buffers_zero(const struct buffers *buffers, size_t offset, size_t size);

/* Lists as much of a range as there is in `parts`, which has room for `buffers->count`. */
size_t buffers_slice(const struct buffers *buffers, size_t offset, size_t size,
                     struct iovec *parts);
