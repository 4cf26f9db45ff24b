#include "tests/unit/devices/driver.h"

#include <linux/virtio_config.h>
#include <linux/virtio_mmio.h>
#include <sys/eventfd.h>

struct driver *driver_new(void)
{
    struct driver *driver = calloc(1, sizeof *driver);
    ck_assert_ptr_nonnull(driver);
    assert_ok(loop_new(&driver->loop));
    assert_ok(
        guest_memory_new(&(struct guest_region){{0}, DRIVER_MEMORY_BYTES}, 1, &driver->memory));
    driver->interrupt_fd = eventfd(0, EFD_NONBLOCK);
    driver->notify_fd = eventfd(0, EFD_NONBLOCK);
    return driver;
}

void driver_free(struct driver *driver)
{
    virtio_mmio_free(driver->mmio);
    loop_free(driver->loop);
    guest_memory_free(driver->memory);
    close(driver->interrupt_fd);
    close(driver->notify_fd);
    free(driver);
}

uint32_t driver_read(struct driver *driver, uint64_t offset)
{
    uint32_t value;
    virtio_mmio_read(driver->mmio, offset, &value, sizeof value);
    return value;
}

void driver_write(struct driver *driver, uint64_t offset, uint32_t value)
{
    virtio_mmio_write(driver->mmio, offset, &value, sizeof value);
}

/* On pages of its own, so that a test can tell what was marked dirty. */
void *driver_allocate(struct driver *driver, size_t size)
{
    void *data = guest_memory_base(driver->memory) + driver->allocated;
    driver->allocated += align_up(size, guest_memory_page_size(driver->memory));
    ck_assert_uint_le(driver->allocated, DRIVER_MEMORY_BYTES);
    return data;
}

uint64_t driver_address(const struct driver *driver, const void *data)
{
    return (uint64_t)((const uint8_t *)data - guest_memory_base(driver->memory));
}

bool driver_is_dirty(const struct driver *driver, const void *data)
{
    return bitmap_test(guest_memory_changes(driver->memory)->written,
                       driver_address(driver, data) / guest_memory_page_size(driver->memory));
}

static void set_up_queue(struct driver *driver, struct driver_queue *queue)
{
    *queue = (struct driver_queue){
        .descriptors = driver_allocate(driver, 4096),
        .available = driver_allocate(driver, 4096),
        .used = driver_allocate(driver, 4096),
    };
    driver_write(driver, VIRTIO_MMIO_QUEUE_NUM, DRIVER_QUEUE_SIZE);
    driver_write(driver, VIRTIO_MMIO_QUEUE_DESC_LOW,
                 (uint32_t)driver_address(driver, queue->descriptors));
    driver_write(driver, VIRTIO_MMIO_QUEUE_AVAIL_LOW,
                 (uint32_t)driver_address(driver, queue->available));
    driver_write(driver, VIRTIO_MMIO_QUEUE_USED_LOW, (uint32_t)driver_address(driver, queue->used));
    driver_write(driver, VIRTIO_MMIO_QUEUE_READY, 1);
}

void driver_initialise(struct driver *driver, uint64_t declined)
{
    uint32_t status = VIRTIO_CONFIG_S_ACKNOWLEDGE | VIRTIO_CONFIG_S_DRIVER;
    driver_write(driver, VIRTIO_MMIO_STATUS, 0);
    driver_write(driver, VIRTIO_MMIO_STATUS, status);
    for (uint32_t half = 0; half < 2; half++) {
        driver_write(driver, VIRTIO_MMIO_DEVICE_FEATURES_SEL, half);
        driver_write(driver, VIRTIO_MMIO_DRIVER_FEATURES_SEL, half);
        driver_write(driver, VIRTIO_MMIO_DRIVER_FEATURES,
                     driver_read(driver, VIRTIO_MMIO_DEVICE_FEATURES) &
                         ~(uint32_t)(declined >> 32 * half));
    }
    status |= VIRTIO_CONFIG_S_FEATURES_OK;
    driver_write(driver, VIRTIO_MMIO_STATUS, status);
    for (uint32_t i = 0; i < VIRTIO_QUEUES_MAX; i++) {
        driver_write(driver, VIRTIO_MMIO_QUEUE_SEL, i);
        if (driver_read(driver, VIRTIO_MMIO_QUEUE_NUM_MAX) > 0)
            set_up_queue(driver, &driver->queues[i]);
    }
    status |= VIRTIO_CONFIG_S_DRIVER_OK;
    driver_write(driver, VIRTIO_MMIO_STATUS, status);
    ck_assert_uint_eq(driver_read(driver, VIRTIO_MMIO_STATUS), status);
}

static void plug(struct driver *driver, struct virtio_device *device)
{
    assert_ok(virtio_mmio_new(device, driver->memory, driver->page, driver->interrupt_fd,
                              driver->notify_fd, &driver->mmio));
}

void driver_start(struct driver *driver, struct virtio_device *device, uint64_t declined)
{
    plug(driver, device);
    virtio_mmio_resume(driver->mmio);
    driver_initialise(driver, declined);
}

void driver_migrate(struct driver *driver, struct virtio_device *device)
{
    AUTO_STATE_WRITER struct state_writer writer = {0};
    assert_ok(virtio_mmio_pause(driver->mmio));
    assert_ok(virtio_mmio_save(driver->mmio, &writer, 3));
    virtio_mmio_free(driver->mmio);

    /* As in a new process, notifications from before are gone. */
    eventfd_t count;
    (void)eventfd_read(driver->notify_fd, &count);
    plug(driver, device);
    assert_ok(virtio_mmio_load(driver->mmio, &(struct state_reader){writer.data, writer.size}, 3));
    virtio_mmio_resume(driver->mmio);
}

void driver_offer_head(struct driver *driver, unsigned queue, uint16_t head)
{
    struct driver_queue *ring = &driver->queues[queue];
    uint16_t position = ring->available->idx++;
    ring->available->ring[position % DRIVER_QUEUE_SIZE] = head;
    uint16_t event;
    memcpy(&event, &ring->used->ring[DRIVER_QUEUE_SIZE], sizeof event);
    if (vring_need_event(event, ring->available->idx, position))
        eventfd_write(driver->notify_fd, 1);
}

uint16_t driver_offer(struct driver *driver, unsigned queue, const struct driver_buffer *buffers,
                      size_t count)
{
    struct driver_queue *ring = &driver->queues[queue];
    uint16_t next = 0;
    for (size_t i = count; i-- > 0;) {
        const bool *vacant = memchr(ring->taken, false, sizeof ring->taken);
        ck_assert_ptr_nonnull(vacant);
        uint16_t index = (uint16_t)(vacant - ring->taken);
        ring->taken[index] = true;
        ring->descriptors[index] = (struct vring_desc){
            .addr = driver_address(driver, buffers[i].data),
            .len = (uint32_t)buffers[i].size,
            .flags = (buffers[i].writable ? VRING_DESC_F_WRITE : 0) |
                     (i + 1 < count ? VRING_DESC_F_NEXT : 0),
            .next = next,
        };
        next = index;
    }
    driver_offer_head(driver, queue, next);
    return next;
}

void driver_run(struct driver *driver)
{
    for (int turn = 0; turn < 20; turn++)
        assert_ok(loop_turn(driver->loop, false));
}

bool driver_has_used(const struct driver *driver, unsigned queue)
{
    return driver->queues[queue].used->idx != driver->queues[queue].next_used;
}

struct vring_used_elem driver_await(struct driver *driver, unsigned queue)
{
    struct driver_queue *ring = &driver->queues[queue];
    while (!driver_has_used(driver, queue))
        assert_ok(loop_turn(driver->loop, true));
    struct vring_used_elem used = ring->used->ring[ring->next_used++ % DRIVER_QUEUE_SIZE];
    for (uint32_t index = used.id;; index = ring->descriptors[index].next) {
        ring->taken[index] = false;
        if (!(ring->descriptors[index].flags & VRING_DESC_F_NEXT))
            return used;
    }
}

uint64_t driver_interrupts(struct driver *driver)
{
    eventfd_t count = 0;
    (void)eventfd_read(driver->interrupt_fd, &count);
    return count;
}

bool driver_device_failed(struct driver *driver)
{
    driver_run(driver);
    return driver_read(driver, VIRTIO_MMIO_STATUS) & VIRTIO_CONFIG_S_NEEDS_RESET;
}
