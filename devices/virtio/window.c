#include "devices/virtio/window.h"

#include <string.h>

bool window_is_full(const struct window *window)
{
    return window->count == window->queue->size ||
           window->part_count + VIRTQUEUE_SIZE_MAX > WINDOW_PARTS_MAX;
}

struct error *window_fill(struct window *window, size_t size, size_t chain_minimum)
{
    while (window->size < size && !window_is_full(window) && virtqueue_has_chain(window->queue)) {
        struct chain *chain = &window->chains[window->count];
        TRY(virtqueue_pop(window->queue, window->parts + window->part_count, chain));
        if (chain->readable.count > 0 || chain->writable.size < chain_minimum) {
            virtqueue_unpop(window->queue, 1);
            return error_guest("a receive buffer is not %zu or more writable bytes", chain_minimum);
        }
        window->count++;
        window->part_count += chain->writable.count;
        window->size += chain->writable.size;
    }
    return NULL;
}

void window_advance(struct window *window, size_t count)
{
    size_t parts = 0;
    for (size_t i = 0; i < count; i++) {
        parts += window->chains[i].writable.count;
        window->size -= window->chains[i].writable.size;
    }
    window->count -= count;
    window->part_count -= parts;
    memmove(window->parts, window->parts + parts, window->part_count * sizeof window->parts[0]);
    for (size_t i = 0; i < window->count; i++) {
        window->chains[i] = window->chains[i + count];
        window->chains[i].writable.parts -= parts;
    }
}

void window_put_back(struct window *window)
{
    virtqueue_unpop(window->queue, window->count);
    window->count = window->part_count = window->size = 0;
}
