/*
 * Growing bytes. All zeros is an empty buffer. Once memory runs out, `failed` is set and appends do
 * nothing, so a writer can check once, after its last append.
 */
#pragma once

#include "base/util.h"

/* A view of bytes that something else owns. */
struct span {
    const uint8_t *data;
    size_t size;
};

struct buffer {
    uint8_t *data;
    size_t size;
    size_t capacity;
    bool failed;
};

/* Room for `size` bytes after the content, or NULL. The caller adds what it wrote to `size`. */
uint8_t *buffer_reserve(struct buffer *buffer, size_t size);
void buffer_append(struct buffer *buffer, const void *data, size_t size);
void buffer_append_text(struct buffer *buffer, const char *text);

/* Removes the first `size` bytes. */
void buffer_consume(struct buffer *buffer, size_t size);

/* Frees the memory and leaves the buffer empty. */
void buffer_release(struct buffer *buffer);
#define AUTO_BUFFER __attribute__((cleanup(buffer_release)))

static inline struct span buffer_span(const struct buffer *buffer)
{
    return (struct span){buffer->data, buffer->size};
}

static inline void span_advance(struct span *span, size_t size)
{
    span->data += size;
    span->size -= size;
}
