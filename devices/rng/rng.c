#include "devices/rng/rng.h"

#include <linux/virtio_ids.h>

#include "base/io.h"

/* The device may fill less than it was given; this keeps a request from holding up the loop. */
#define REQUEST_BYTES_MAX 4096

static struct error *serve(struct virtio_device *device)
{
    struct virtqueue *queue = &device->queues[0];
    while (virtqueue_has_chain(queue)) {
        struct iovec parts[VIRTQUEUE_SIZE_MAX];
        struct chain chain;
        TRY(virtqueue_pop(queue, parts, &chain));

        uint8_t bytes[REQUEST_BYTES_MAX];
        size_t size = MIN(chain.writable.size, sizeof bytes);
        TRY(random_bytes(bytes, size));
        if (size == 0 || !buffers_write(&chain.writable, 0, bytes, size))
            return error_guest("a request has no writable buffer");
        virtqueue_complete(queue, &chain, size);
    }
    return NULL;
}

static void rng_free(struct virtio_device *device)
{
    free(device);
}

static const struct virtio_operations operations = {
    .name = "rng",
    .id = VIRTIO_ID_RNG,
    .queue_count = 1,
    .serve = serve,
    .free = rng_free,
};

struct error *rng_new(struct loop *loop, struct virtio_device **device)
{
    struct virtio_device *new = malloc(sizeof *new);
    if (!new)
        return error_no_memory();
    *new = (struct virtio_device){.operations = &operations, .loop = loop};
    *device = new;
    return NULL;
}
