#include "api/emulated/bytes.h"

#include <string.h>

struct error *bytes_reserve(struct bytes *bytes, size_t size, uint8_t **end)
{
    if (!bytes->storage || bytes->start + bytes->size + size > bytes->capacity) {
        /* Leaving half of the room free keeps the cost of moving in proportion to the traffic. */
        size_t wanted = 2 * (bytes->size + size) + 1;
        if (!bytes->storage || wanted > bytes->capacity) {
            uint8_t *storage = realloc(bytes->storage, wanted);
            if (!storage)
                return error_no_memory();
            bytes->storage = storage;
            bytes->capacity = wanted;
        }
        memmove(bytes->storage, bytes_front(bytes), bytes->size);
        bytes->start = 0;
    }
    *end = bytes_front(bytes) + bytes->size;
    return NULL;
}

struct error *bytes_append(struct bytes *bytes, const void *data, size_t size)
{
    uint8_t *end = NULL;
    TRY(bytes_reserve(bytes, size, &end));
    memcpy(end, data, size);
    bytes->size += size;
    return NULL;
}

void bytes_drop(struct bytes *bytes, size_t size)
{
    bytes->size -= size;
    bytes->start = bytes->size ? bytes->start + size : 0;
}

void bytes_clear(struct bytes *bytes)
{
    free(bytes->storage);
    *bytes = (struct bytes){0};
}
