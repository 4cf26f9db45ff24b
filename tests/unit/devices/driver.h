/* The guest's side of a virtio device, for tests: registers, rings and buffers in guest memory. */
#pragma once

#include "devices/virtio/mmio.h"
#include "tests/unit/unit.h"

#define DRIVER_MEMORY_BYTES (64 * MIB)
#define DRIVER_QUEUE_SIZE 256

struct driver_queue {
    struct vring_desc *descriptors;
    struct vring_avail *available;
    struct vring_used *used;
    uint16_t next_used;
    bool taken[DRIVER_QUEUE_SIZE];
};

struct driver {
    struct loop *loop;
    struct guest_memory *memory;
    struct virtio_mmio *mmio;
    int interrupt_fd, notify_fd;
    uint32_t page[VIRTIO_MMIO_PAGE_BYTES / sizeof(uint32_t)];
    uint64_t allocated;
    struct driver_queue queues[VIRTIO_QUEUES_MAX];
};

struct driver_buffer {
    void *data; /* from driver_allocate */
    size_t size;
    bool writable;
};

/* Makes the loop and the memory, which a device needs first. */
struct driver *driver_new(void);
void driver_free(struct driver *driver);
DEFINE_AUTO(struct driver *, driver_free)

/* Takes over the device, then sets it up with every feature on offer but `declined`. */
void driver_start(struct driver *driver, struct virtio_device *device, uint64_t declined);
void driver_initialise(struct driver *driver, uint64_t declined);

/* Saves the present device, frees it, and loads its state into `device`. */
void driver_migrate(struct driver *driver, struct virtio_device *device);

uint32_t driver_read(struct driver *driver, uint64_t offset);
void driver_write(struct driver *driver, uint64_t offset, uint32_t value);

void *driver_allocate(struct driver *driver, size_t size);
uint64_t driver_address(const struct driver *driver, const void *data);
bool driver_is_dirty(const struct driver *driver, const void *data);

/* Offers a chain, notifies if the device asked for that, and returns the chain's head. */
uint16_t driver_offer(struct driver *driver, unsigned queue, const struct driver_buffer *buffers,
                      size_t count);
void driver_offer_head(struct driver *driver, unsigned queue, uint16_t head);

/* Turns the loop until the device has nothing more to do at once. */
void driver_run(struct driver *driver);

bool driver_has_used(const struct driver *driver, unsigned queue);

/* Turns the loop until a chain comes back. */
struct vring_used_elem driver_await(struct driver *driver, unsigned queue);

/* How many interrupts there were since the last call. */
uint64_t driver_interrupts(struct driver *driver);
bool driver_device_failed(struct driver *driver);
