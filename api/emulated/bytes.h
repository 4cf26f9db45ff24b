/* A queue of bytes that grows as needed, and holds no memory while it is all zeros. */
#pragma once

#include "base/error.h"

struct bytes {
    uint8_t *storage;
    size_t capacity;
    size_t start;
    size_t size;
};

static inline uint8_t *bytes_front(const struct bytes *bytes)
{
    return bytes->storage + bytes->start;
}

/* Makes room for `size` more bytes at `*end`. Add to `bytes->size` what you put there. */
MUST_CHECK struct error *bytes_reserve(struct bytes *bytes, size_t size, uint8_t **end);

MUST_CHECK struct error *bytes_append(struct bytes *bytes, const void *data, size_t size);

/* Removes `size` bytes from the front. */
void bytes_drop(struct bytes *bytes, size_t size);

/* Empties the queue and frees its memory. */
void bytes_clear(struct bytes *bytes);

static inline void bytes_clear_at_scope_end(struct bytes *bytes)
{
    bytes_clear(bytes);
}
