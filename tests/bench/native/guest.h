/* A driver that uses its queues as Linux does: with event indexes and indirect descriptors. */
#pragma once

#include "devices/virtio/mmio.h"

#define GUEST_QUEUE_SIZE 256
#define GUEST_CHAIN_PARTS_MAX 3

struct guest_queue {
    struct vring ring;
    struct vring_desc (*tables)[GUEST_CHAIN_PARTS_MAX]; /* by head */
    uint16_t next_used;
};

/* Starts as GUEST_EMPTY. */
struct guest {
    struct loop *loop;
    struct guest_memory *memory;
    struct virtio_mmio *mmio;
    int interrupt_fd, notify_fd;
    size_t allocated;
    struct guest_queue queues[VIRTIO_QUEUES_MAX];
    uint32_t page[VIRTIO_MMIO_PAGE_BYTES / sizeof(uint32_t)];
};

#define GUEST_EMPTY ((struct guest){.interrupt_fd = -1, .notify_fd = -1})

/* Makes the loop and the memory, which a device needs first. */
MUST_CHECK struct error *guest_open(struct guest *guest);

/* Takes over the device, and sets it up with every feature on offer. */
MUST_CHECK struct error *guest_plug(struct guest *guest, struct virtio_device *device);
void guest_unplug(struct guest *guest);
void guest_close(struct guest *guest);

/* Whole pages, of which there are 16 MiB in all. */
void *guest_allocate(struct guest *guest, size_t size);

/* Offers a chain whose first `readable` parts are for the device to read, and notifies if asked. */
void guest_offer(struct guest *guest, unsigned queue, uint16_t head, const struct iovec *parts,
                 size_t count, size_t readable);

/* Asks for an interrupt, and turns the loop until `count` chains wait to be taken. */
MUST_CHECK struct error *guest_await(struct guest *guest, unsigned queue, size_t count);

/* False if the device has returned no further chain. */
bool guest_take(struct guest *guest, unsigned queue, struct vring_used_elem *used);
