#include "devices/balloon/balloon.h"

#include <linux/virtio_balloon.h>

#include "base/log.h"

/* Queues of features that are not offered take no number. */
enum {
    INFLATE_QUEUE,
    DEFLATE_QUEUE,
    REPORTING_QUEUE,
    QUEUE_COUNT
};

/* As Linux reports. Each release may split a mapping, and a process has only so many. */
#define RELEASE_BYTES_MIN (2 * MIB)

static const struct virtio_balloon_config config = {.num_pages = 0};

static struct error *serve_queue(struct virtqueue *queue, bool reporting)
{
    while (virtqueue_has_chain(queue)) {
        struct iovec parts[VIRTQUEUE_SIZE_MAX];
        struct chain chain;
        TRY(virtqueue_pop(queue, parts, &chain));
        for (size_t i = 0; reporting && i < chain.writable.count; i++) {
            /* A report is a hint, so memory that is not released simply stays as it is. */
            if (chain.writable.parts[i].iov_len >= RELEASE_BYTES_MIN)
                log_error_limited(guest_memory_release(queue->memory, chain.writable.parts[i]));
        }
        /* Without its buffers: they were released, not written. */
        virtqueue_complete(queue, &(struct chain){.head = chain.head}, 0);
    }
    return NULL;
}

static struct error *serve(struct virtio_device *device)
{
    for (unsigned i = 0; i < QUEUE_COUNT; i++)
        TRY(serve_queue(&device->queues[i], i == REPORTING_QUEUE));
    return NULL;
}

static void balloon_free(struct virtio_device *device)
{
    free(device);
}

static const struct virtio_operations operations = {
    .name = "balloon",
    .id = VIRTIO_ID_BALLOON,
    .queue_count = QUEUE_COUNT,
    .serve = serve,
    .free = balloon_free,
};

struct error *balloon_new(struct loop *loop, struct virtio_device **device)
{
    struct virtio_device *new = malloc(sizeof *new);
    if (!new)
        return error_no_memory();
    *new = (struct virtio_device){&operations, loop, VIRTIO_FEATURE(VIRTIO_BALLOON_F_REPORTING),
                                  &config, sizeof config};
    *device = new;
    return NULL;
}
