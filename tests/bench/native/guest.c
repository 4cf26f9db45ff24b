#include "tests/bench/native/guest.h"

#include <errno.h>
#include <linux/virtio_config.h>
#include <linux/virtio_mmio.h>
#include <sys/eventfd.h>

#define MEMORY_BYTES (16 * MIB)

struct error *guest_open(struct guest *guest)
{
    guest->interrupt_fd = eventfd(0, EFD_NONBLOCK);
    guest->notify_fd = eventfd(0, EFD_NONBLOCK);
    if (guest->interrupt_fd < 0 || guest->notify_fd < 0)
        return error_host(errno, "create an eventfd");
    TRY(loop_new(&guest->loop));
    return guest_memory_new(&(struct guest_region){{0}, MEMORY_BYTES}, 1, &guest->memory);
}

void guest_unplug(struct guest *guest)
{
    virtio_mmio_free(TAKE(guest->mmio));
}

void guest_close(struct guest *guest)
{
    guest_unplug(guest);
    loop_free(guest->loop);
    guest_memory_free(guest->memory);
    fd_close(&guest->interrupt_fd);
    fd_close(&guest->notify_fd);
}

void *guest_allocate(struct guest *guest, size_t size)
{
    void *data = guest_memory_base(guest->memory) + guest->allocated;
    guest->allocated += align_up(size, guest_memory_page_size(guest->memory));
    return data;
}

static uint32_t address_of(const struct guest *guest, const void *data)
{
    return (uint32_t)((const uint8_t *)data - guest_memory_base(guest->memory));
}

static uint32_t get(const struct guest *guest, uint64_t offset)
{
    return guest->page[offset / sizeof(uint32_t)];
}

static void set(struct guest *guest, uint64_t offset, uint32_t value)
{
    virtio_mmio_write(guest->mmio, offset, &value, sizeof value);
}

static void set_up_queue(struct guest *guest, struct guest_queue *queue)
{
    vring_init(&queue->ring, GUEST_QUEUE_SIZE,
               guest_allocate(guest, vring_size(GUEST_QUEUE_SIZE, 4 * KIB)), 4 * KIB);
    queue->tables = guest_allocate(guest, GUEST_QUEUE_SIZE * sizeof *queue->tables);
    set(guest, VIRTIO_MMIO_QUEUE_NUM, GUEST_QUEUE_SIZE);
    set(guest, VIRTIO_MMIO_QUEUE_DESC_LOW, address_of(guest, queue->ring.desc));
    set(guest, VIRTIO_MMIO_QUEUE_AVAIL_LOW, address_of(guest, queue->ring.avail));
    set(guest, VIRTIO_MMIO_QUEUE_USED_LOW, address_of(guest, queue->ring.used));
    set(guest, VIRTIO_MMIO_QUEUE_READY, 1);
}

struct error *guest_plug(struct guest *guest, struct virtio_device *device)
{
    TRY(virtio_mmio_new(device, guest->memory, guest->page, guest->interrupt_fd, guest->notify_fd,
                        &guest->mmio));
    virtio_mmio_resume(guest->mmio);
    uint32_t status = VIRTIO_CONFIG_S_ACKNOWLEDGE | VIRTIO_CONFIG_S_DRIVER;
    set(guest, VIRTIO_MMIO_STATUS, status);
    for (uint32_t half = 0; half < 2; half++) {
        set(guest, VIRTIO_MMIO_DEVICE_FEATURES_SEL, half);
        set(guest, VIRTIO_MMIO_DRIVER_FEATURES_SEL, half);
        set(guest, VIRTIO_MMIO_DRIVER_FEATURES, get(guest, VIRTIO_MMIO_DEVICE_FEATURES));
    }
    set(guest, VIRTIO_MMIO_STATUS, status |= VIRTIO_CONFIG_S_FEATURES_OK);
    for (uint32_t i = 0; i < device->operations->queue_count; i++) {
        set(guest, VIRTIO_MMIO_QUEUE_SEL, i);
        set_up_queue(guest, &guest->queues[i]);
    }
    set(guest, VIRTIO_MMIO_STATUS, status |= VIRTIO_CONFIG_S_DRIVER_OK);
    return get(guest, VIRTIO_MMIO_STATUS) == status ? NULL : error_host(0, "it does not start");
}

void guest_offer(struct guest *guest, unsigned queue, uint16_t head, const struct iovec *parts,
                 size_t count, size_t readable)
{
    struct vring *ring = &guest->queues[queue].ring;
    struct vring_desc *table = guest->queues[queue].tables[head];
    for (size_t i = 0; i < count; i++)
        table[i] = (struct vring_desc){
            address_of(guest, parts[i].iov_base), (uint32_t)parts[i].iov_len,
            (i < readable ? 0 : VRING_DESC_F_WRITE) | (i + 1 < count ? VRING_DESC_F_NEXT : 0),
            (uint16_t)(i + 1)};
    struct vring_desc indirect = {address_of(guest, table), (uint32_t)(count * sizeof *table),
                                  VRING_DESC_F_INDIRECT};
    ring->desc[head] = count == 1 ? table[0] : indirect;

    uint16_t position = ring->avail->idx++, event;
    ring->avail->ring[position % GUEST_QUEUE_SIZE] = head;
    memcpy(&event, &ring->used->ring[GUEST_QUEUE_SIZE], sizeof event);
    if (vring_need_event(event, ring->avail->idx, position))
        eventfd_write(guest->notify_fd, 1);
}

struct error *guest_await(struct guest *guest, unsigned queue, size_t count)
{
    struct vring *ring = &guest->queues[queue].ring;
    uint16_t first = vring_used_event(ring) = guest->queues[queue].next_used;
    while ((uint16_t)(ring->used->idx - first) < count) {
        if (get(guest, VIRTIO_MMIO_STATUS) & VIRTIO_CONFIG_S_NEEDS_RESET)
            return error_host(0, "the device has stopped");
        TRY(loop_turn(guest->loop, true));
    }
    return NULL;
}

bool guest_take(struct guest *guest, unsigned queue, struct vring_used_elem *used)
{
    struct guest_queue *own = &guest->queues[queue];
    if (own->next_used == own->ring.used->idx)
        return false;
    *used = own->ring.used->ring[own->next_used++ % GUEST_QUEUE_SIZE];
    return true;
}
