#include "devices/virtio/buffers.h"

#include <string.h>

struct cursor {
    const struct buffers *buffers;
    size_t offset; /* from the start of part `index` */
    size_t left;
    size_t index;
};

static bool next_span(struct cursor *cursor, struct iovec *span)
{
    while (cursor->left > 0 && cursor->index < cursor->buffers->count) {
        const struct iovec *part = &cursor->buffers->parts[cursor->index++];
        if (cursor->offset >= part->iov_len) {
            cursor->offset -= part->iov_len;
            continue;
        }
        span->iov_base = (char *)part->iov_base + cursor->offset;
        span->iov_len = MIN(part->iov_len - cursor->offset, cursor->left);
        cursor->offset = 0;
        cursor->left -= span->iov_len;
        return true;
    }
    return false;
}

bool buffers_read(const struct buffers *buffers, size_t offset, void *data, size_t size)
{
    if (!range_fits(offset, size, buffers->size))
        return false;
    struct cursor cursor = {buffers, offset, size};
    for (struct iovec span; next_span(&cursor, &span);)
        data = mempcpy(data, span.iov_base, span.iov_len);
    return true;
}

bool buffers_write(const struct buffers *buffers, size_t offset, const void *data, size_t size)
{
    if (!range_fits(offset, size, buffers->size))
        return false;
    struct cursor cursor = {buffers, offset, size};
    for (struct iovec span; next_span(&cursor, &span); data = (const char *)data + span.iov_len)
        memcpy(span.iov_base, data, span.iov_len);
    return true;
}

void buffers_zero(const struct buffers *buffers, size_t offset, size_t size)
{
    struct cursor cursor = {buffers, offset, size};
    for (struct iovec span; next_span(&cursor, &span);)
        memset(span.iov_base, 0, span.iov_len);
}

size_t buffers_slice(const struct buffers *buffers, size_t offset, size_t size, struct iovec *parts)
{
    struct cursor cursor = {buffers, offset, size};
    size_t count = 0;
    for (struct iovec span; next_span(&cursor, &span);)
        parts[count++] = span;
    return count;
}
