#include "tests/fuzz/guest.h"

#include <linux/virtio_config.h>
#include <linux/virtio_mmio.h>
#include <sys/eventfd.h>

#define PAGE_BYTES 4096
#define STEPS_MAX 200

/* Each queue has a page for each of its three parts. Buffers follow, in whole units. */
enum ring_part {
    DESCRIPTORS,
    AVAILABLE,
    USED,
    RING_PARTS
};
#define RINGS_BYTES (VIRTIO_QUEUES_MAX * RING_PARTS * PAGE_BYTES)
#define UNIT_BYTES 1024
#define UNIT_COUNT ((GUEST_LOW_BYTES - RINGS_BYTES) / UNIT_BYTES)
#define TABLE_BYTES (GUEST_PARTS_MAX * sizeof(struct vring_desc))

struct offer {
    struct guest_request request;
    size_t first_unit, unit_count;
    uint16_t descriptors[GUEST_PARTS_MAX];
    size_t descriptor_count; /* 0 unless the device has the chain */
};

struct ring {
    uint16_t size, next_available, next_used;
    bool taken[VIRTQUEUE_SIZE_MAX];
    struct offer offers[VIRTQUEUE_SIZE_MAX]; /* by head */
};

static const struct guest_target *target;
static struct loop *loop;
static struct guest_memory *memory;
static int interrupt_fd, notify_fd;

/* Memory as it would be if only the guest had written to it since it was last compared. */
static uint8_t *shadow;

static struct virtio_device *device;
static struct virtio_mmio *mmio;
static bool honest, may_turn_hostile, paused, event_index;
static struct ring rings[VIRTIO_QUEUES_MAX];
static bool unit_taken[UNIT_COUNT];

void guest_set_up(const struct guest_target *device_target, size_t high_bytes)
{
    const struct guest_region regions[] = {{{0}, GUEST_LOW_BYTES},
                                           {{GUEST_HIGH_ADDRESS}, high_bytes}};
    target = device_target;
    CHECK_OK(loop_new(&loop));
    CHECK_OK(guest_memory_new(regions, ARRAY_SIZE(regions), &memory));
    shadow = malloc(guest_memory_size(memory));
    interrupt_fd = eventfd(0, EFD_NONBLOCK);
    notify_fd = eventfd(0, EFD_NONBLOCK);
    CHECK(shadow && interrupt_fd >= 0 && notify_fd >= 0);
}

struct loop *guest_loop(void)
{
    return loop;
}

bool guest_is_honest(void)
{
    return honest;
}

bool guest_turn_hostile(void)
{
    honest &= !may_turn_hostile;
    return may_turn_hostile;
}

static size_t offset_of(uint64_t address)
{
    return address < GUEST_HIGH_ADDRESS ? address : address - GUEST_HIGH_ADDRESS + GUEST_LOW_BYTES;
}

static void *at(uint64_t address)
{
    return guest_memory_base(memory) + offset_of(address);
}

static uint64_t ring_address(unsigned queue, enum ring_part part)
{
    return (queue * RING_PARTS + part) * PAGE_BYTES;
}

void guest_store(uint64_t address, const void *data, size_t size)
{
    if (size == 0)
        return;
    memcpy(at(address), data, size);
    memcpy(shadow + offset_of(address), data, size);
}

static void store_available(unsigned queue, size_t field, uint16_t value)
{
    guest_store(ring_address(queue, AVAILABLE) + field * sizeof value, &value, sizeof value);
}

static uint32_t read_register(uint64_t offset)
{
    uint32_t value;
    virtio_mmio_read(mmio, offset, &value, sizeof value);
    return value;
}

static void write_register(uint64_t offset, uint32_t value)
{
    virtio_mmio_write(mmio, offset, &value, sizeof value);
}

static bool has_failed(void)
{
    return read_register(VIRTIO_MMIO_STATUS) & VIRTIO_CONFIG_S_NEEDS_RESET;
}

/* Takes note of what the device has changed in a range, all of which it must have marked. */
static void accept_changes(size_t offset, size_t size)
{
    const struct page_changes *changes = guest_memory_changes(memory);
    size_t page_size = guest_memory_page_size(memory);
    for (size_t end = offset + size, length; offset < end; offset += length) {
        const uint8_t *actual = guest_memory_base(memory) + offset;
        length = MIN(end - offset, page_size - offset % page_size);
        if (memcmp(actual, shadow + offset, length) == 0)
            continue;
        CHECK(bitmap_test(changes->written, offset / page_size) ||
              bitmap_test(changes->released, offset / page_size));
        memcpy(shadow + offset, actual, length);
    }
}

static bool memory_is_as_expected(void)
{
    return memcmp(guest_memory_base(memory), shadow, guest_memory_size(memory)) == 0;
}

static void take_back(unsigned queue, struct vring_used_elem used)
{
    static struct buffer writable;
    struct ring *ring = &rings[queue];
    CHECK(used.id < ring->size && ring->offers[used.id].descriptor_count > 0);
    struct offer *offer = &ring->offers[used.id];
    writable.size = 0;
    for (size_t i = 0; i < offer->request.part_count; i++) {
        const struct guest_part *part = &offer->request.parts[i];
        if (part->writable) {
            accept_changes(offset_of(part->address), part->size);
            buffer_append(&writable, at(part->address), part->size);
        }
    }
    CHECK(used.len <= writable.size);
    while (offer->descriptor_count > 0)
        ring->taken[offer->descriptors[--offer->descriptor_count]] = false;
    memset(unit_taken + offer->first_unit, false, offer->unit_count);
    if (target->completed)
        target->completed(queue, &offer->request, buffer_span(&writable), used.len);
}

/* Returns whether anything had come back. A hostile guest takes nothing, and reuses everything. */
static bool reap(void)
{
    bool any = false;
    for (unsigned queue = 0; queue < VIRTIO_QUEUES_MAX; queue++) {
        struct ring *ring = &rings[queue];
        const struct vring_used *used = at(ring_address(queue, USED));
        if (!honest) {
            memset(ring->taken, false, sizeof ring->taken);
            memset(unit_taken, false, sizeof unit_taken);
            continue;
        }
        for (; ring->size && ring->next_used != used->idx; any = true)
            take_back(queue, used->ring[ring->next_used++ % ring->size]);
        store_available(queue, 2 + ring->size, ring->next_used);
    }
    return any;
}

static void take_interrupt(void)
{
    uint32_t causes = read_register(VIRTIO_MMIO_INTERRUPT_STATUS);
    write_register(VIRTIO_MMIO_INTERRUPT_ACK, causes);
    if (reap())
        CHECK(causes == VIRTIO_MMIO_INT_VRING && eventfd_read(interrupt_fd, &(eventfd_t){0}) == 0);
    CHECK(!honest || !has_failed());
}

void guest_turn(void)
{
    for (int turn = 0; turn < 3; turn++)
        CHECK_OK(loop_turn(loop, false));
    take_interrupt();
}

void guest_pause(void)
{
    if (paused)
        return;
    paused = true;
    CHECK_OK(virtio_mmio_pause(mmio));
    take_interrupt();
    for (unsigned queue = 0; queue < VIRTIO_QUEUES_MAX; queue++)
        accept_changes(ring_address(queue, USED), PAGE_BYTES);
    if (honest)
        CHECK(memory_is_as_expected());
    else
        accept_changes(0, guest_memory_size(memory));
    page_changes_forget(guest_memory_changes(memory));
}

static void resume(void)
{
    if (!paused)
        return;
    CHECK(memory_is_as_expected());
    paused = false;
    virtio_mmio_resume(mmio);
}

void guest_drain(void)
{
    if (target->set_rate)
        target->set_rate(device, (struct rate){0});
    resume();
    take_interrupt();
    for (unsigned queue = 0; honest && queue < VIRTIO_QUEUES_MAX; queue++) {
        while (target->prompt_queues >> queue & 1 &&
               rings[queue].next_used != rings[queue].next_available) {
            CHECK_OK(loop_turn(loop, true));
            take_interrupt();
        }
    }
}

static void offer_head(unsigned queue, uint16_t head)
{
    struct ring *ring = &rings[queue];
    uint16_t position = ring->next_available++;
    store_available(queue, 2 + position % ring->size, head);
    store_available(queue, 1, ring->next_available);
    const struct vring_used *used = at(ring_address(queue, USED));
    uint16_t event;
    memcpy(&event, &used->ring[ring->size], sizeof event);
    if (!event_index || !honest || vring_need_event(event, ring->next_available, position))
        eventfd_write(notify_fd, 1);
}

static void store_descriptor(uint64_t table, size_t index, struct vring_desc descriptor)
{
    guest_store(table + index * sizeof descriptor, &descriptor, sizeof descriptor);
}

/* With `indirect_table` 0, the buffers are listed in the queue's own table. */
static bool offer_chain(unsigned queue, struct offer offer, uint64_t indirect_table)
{
    struct ring *ring = &rings[queue];
    size_t count = offer.request.part_count, needed = indirect_table ? 1 : count;
    for (uint16_t i = 0; i < ring->size && offer.descriptor_count < needed; i++)
        if (!ring->taken[i])
            offer.descriptors[offer.descriptor_count++] = i;
    if (count == 0 || offer.descriptor_count < needed)
        return false;

    uint64_t table = ring_address(queue, DESCRIPTORS);
    for (size_t i = 0; i < count; i++) {
        const struct guest_part *part = &offer.request.parts[i];
        struct vring_desc descriptor = {part->address, (uint32_t)part->size,
                                        part->writable ? VRING_DESC_F_WRITE : 0};
        if (i + 1 < count) {
            descriptor.flags |= VRING_DESC_F_NEXT;
            descriptor.next = indirect_table ? i + 1 : offer.descriptors[i + 1];
        }
        store_descriptor(indirect_table ?: table, indirect_table ? i : offer.descriptors[i],
                         descriptor);
    }
    if (indirect_table)
        store_descriptor(table, offer.descriptors[0],
                         (struct vring_desc){indirect_table, count * sizeof(struct vring_desc),
                                             VRING_DESC_F_INDIRECT});
    for (size_t i = 0; i < needed; i++)
        ring->taken[offer.descriptors[i]] = true;
    memset(unit_taken + offer.first_unit, true, offer.unit_count);
    ring->offers[offer.descriptors[0]] = offer;
    offer_head(queue, offer.descriptors[0]);
    return true;
}

bool guest_submit_parts(unsigned queue, const struct guest_request *request)
{
    return offer_chain(queue, (struct offer){*request}, 0);
}

/* Each part lies below the one before, so that a device cannot take two for one. */
static void add_parts(struct span *input, struct guest_request *request, uint64_t *top,
                      const uint8_t *data, size_t size)
{
    for (size_t cuts = size ? take_below(input, GUEST_PARTS_MAX / 2) : 0; size > 0; cuts--) {
        size_t length = cuts ? take_size(input, size) : size;
        *top -= length;
        request->parts[request->part_count++] = (struct guest_part){*top, length, !data};
        guest_store(*top, data ?: fuzz_pattern(*top), length);
        data = data ? data + length : NULL;
        size -= length;
    }
}

bool guest_submit(struct span *input, unsigned queue, struct span readable, size_t writable_size,
                  uint64_t tag)
{
    static const bool vacant[UNIT_COUNT];
    size_t size = TABLE_BYTES + readable.size + writable_size, units = howmany(size, UNIT_BYTES);
    const bool *first = memmem(unit_taken, sizeof unit_taken, vacant, MIN(units, UNIT_COUNT));
    if (!first || units > UNIT_COUNT)
        return false;
    struct offer offer = {{.tag = tag}, (size_t)(first - unit_taken), units};
    uint64_t start = RINGS_BYTES + offer.first_unit * UNIT_BYTES, top = start + size;
    add_parts(input, &offer.request, &top, readable.data, readable.size);
    add_parts(input, &offer.request, &top, NULL, writable_size);
    return offer_chain(queue, offer, take_chance(input, 2) ? start : 0);
}

static void set_up_queue(unsigned queue, uint16_t size)
{
    static const uint8_t zeros[RING_PARTS * PAGE_BYTES];
    struct ring *ring = &rings[queue];
    while (ring->size > 0)
        ring->offers[--ring->size].descriptor_count = 0;
    memset(ring->taken, false, sizeof ring->taken);
    ring->next_available = ring->next_used = 0;
    guest_store(ring_address(queue, DESCRIPTORS), zeros, sizeof zeros);

    write_register(VIRTIO_MMIO_QUEUE_SEL, queue);
    ring->size = MIN(size, read_register(VIRTIO_MMIO_QUEUE_NUM_MAX));
    write_register(VIRTIO_MMIO_QUEUE_NUM, size);
    write_register(VIRTIO_MMIO_QUEUE_DESC_LOW, ring_address(queue, DESCRIPTORS));
    write_register(VIRTIO_MMIO_QUEUE_AVAIL_LOW, ring_address(queue, AVAILABLE));
    write_register(VIRTIO_MMIO_QUEUE_USED_LOW, ring_address(queue, USED));
    write_register(VIRTIO_MMIO_QUEUE_READY, 1);
}

static void maybe_misconfigure(struct span *input)
{
    while (take_chance(input, 4) && guest_turn_hostile())
        guest_access_register(input);
}

static void initialise(struct span *input)
{
    write_register(VIRTIO_MMIO_STATUS, 0);
    reap();
    accept_changes(0, guest_memory_size(memory));
    memset(unit_taken, false, sizeof unit_taken);

    uint32_t declined = (uint32_t)take_number(input, 4) & ~(1u << VIRTIO_RING_F_INDIRECT_DESC);
    event_index = !(declined >> VIRTIO_RING_F_EVENT_IDX & 1);
    for (uint32_t half = 0; half < 2; half++) {
        write_register(VIRTIO_MMIO_DEVICE_FEATURES_SEL, half);
        write_register(VIRTIO_MMIO_DRIVER_FEATURES_SEL, half);
        write_register(VIRTIO_MMIO_DRIVER_FEATURES,
                       read_register(VIRTIO_MMIO_DEVICE_FEATURES) & ~(half ? 0 : declined));
    }
    maybe_misconfigure(input);
    write_register(VIRTIO_MMIO_STATUS, VIRTIO_CONFIG_S_ACKNOWLEDGE | VIRTIO_CONFIG_S_DRIVER |
                                           VIRTIO_CONFIG_S_FEATURES_OK);
    for (unsigned queue = 0; queue < VIRTIO_QUEUES_MAX; queue++) {
        set_up_queue(queue, VIRTQUEUE_SIZE_MAX >> take_size(input, 8));
        maybe_misconfigure(input);
    }
    write_register(VIRTIO_MMIO_STATUS, VIRTIO_CONFIG_S_DRIVER_OK);
}

void guest_access_register(struct span *input)
{
    uint8_t choice = take_byte(input);
    uint64_t offset = take_below(input, 0x180 / 4) * 4, value = take_wild(input, 0);
    size_t size = sizeof(uint32_t);
    if (choice % 8 == 7) {
        offset = take_below(input, PAGE_BYTES);
        size = 1 << take_below(input, 4);
    }
    if (choice & 8)
        virtio_mmio_read(mmio, offset, &value, size);
    else
        virtio_mmio_write(mmio, offset, &value, size);
}

static void plug(void)
{
    device = target->create();
    static uint32_t page[VIRTIO_MMIO_PAGE_BYTES / sizeof(uint32_t)];
    CHECK_OK(virtio_mmio_new(device, memory, page, interrupt_fd, notify_fd, &mmio));
}

static void save_and_load(struct span *input, bool damage)
{
    AUTO_STATE_WRITER struct state_writer saved = {0}, again = {0};
    guest_pause();
    CHECK_OK(virtio_mmio_save(mmio, &saved, 1));
    if (take_chance(input, 2)) {
        virtio_mmio_free(mmio);
        (void)eventfd_read(notify_fd, &(eventfd_t){0});
        plug();
    }
    if (damage) {
        take_damage(input, saved.data, saved.size);
        saved.size -= take_chance(input, 8) ? take_size(input, saved.size) : 0;
    }
    struct error *error = virtio_mmio_load(mmio, &(struct state_reader){saved.data, saved.size}, 1);
    if (!damage) {
        CHECK_OK(error);
        CHECK_OK(virtio_mmio_save(mmio, &again, 1));
        CHECK(has_failed() ||
              (again.size == saved.size && memcmp(again.data, saved.data, saved.size) == 0));
    } else if (!SUCCEEDS(error, ERROR_INPUT)) {
        write_register(VIRTIO_MMIO_STATUS, 0);
    }
}

static void scribble(struct span *input, unsigned queue)
{
    uint64_t address = ring_address(queue, take_below(input, RING_PARTS));
    struct span bytes = take_span(input, 8);
    guest_store(address + take_size(input, PAGE_BYTES - 1), bytes.data, bytes.size);
    eventfd_write(notify_fd, 1);
}

/* Descriptors that may point anywhere: past a region's end, at the rings, or at each other. */
static void offer_wild_chain(struct span *input, unsigned queue)
{
    const uint64_t places[] = {ring_address(queue, DESCRIPTORS), ring_address(queue, AVAILABLE),
                               RINGS_BYTES, GUEST_LOW_BYTES - PAGE_BYTES, GUEST_HIGH_ADDRESS};
    uint16_t head = take_byte(input);
    for (size_t i = 0, count = 1 + take_below(input, 4); i < count; i++) {
        uint64_t place = TAKE_ONE_OF(input, places);
        struct vring_desc descriptor = {take_chance(input, 4) ? take_wild(input, place) : place};
        descriptor.len = take_chance(input, 4) ? take_wild(input, 0) : take_size(input, 8 * KIB);
        descriptor.flags = take_byte(input);
        descriptor.next = take_chance(input, 4) ? take_wild(input, head) : head + i + 1;
        store_descriptor(ring_address(queue, DESCRIPTORS), (head + i) % VIRTQUEUE_SIZE_MAX,
                         descriptor);
    }
    if (rings[queue].size > 0)
        offer_head(queue, head);
}

static void attack(struct span *input)
{
    uint8_t choice = take_byte(input);
    unsigned queue = choice / 4 % VIRTIO_QUEUES_MAX;
    if (choice % 4 == 0)
        guest_access_register(input);
    else if (choice % 4 == 1)
        scribble(input, queue);
    else if (choice % 4 == 2)
        offer_wild_chain(input, queue);
    else
        save_and_load(input, true);
}

static void step(struct span *input)
{
    uint8_t choice = take_below(input, 64);
    if (choice == 37 && target->set_rate) {
        uint64_t bytes_per_s = take_size(input, 16 * MIB);
        target->set_rate(device, (struct rate){bytes_per_s, take_size(input, 1000)});
    } else if (choice < 38) {
        target->act(input);
    } else if (choice < 54) {
        resume();
        guest_turn();
    } else if (choice < 55) {
        CHECK_OK(loop_turn(loop, false));
    } else if (choice < 57) {
        guest_pause();
        guest_turn();
    } else if (choice < 58) {
        save_and_load(input, false);
    } else if (choice < 59) {
        initialise(input);
    } else if (guest_turn_hostile()) {
        attack(input);
    }
}

void guest_run(struct span input)
{
    memset(guest_memory_base(memory), 0, guest_memory_size(memory));
    memset(shadow, 0, guest_memory_size(memory));
    honest = paused = true;
    may_turn_hostile = take_chance(&input, 2);
    for (unsigned queue = 0; queue < VIRTIO_QUEUES_MAX; queue++)
        rings[queue].next_used = 0;
    if (target->begin)
        target->begin(&input);
    plug();
    initialise(&input);
    resume();
    for (size_t count = 0; input.size > 0 && count < STEPS_MAX; count++)
        step(&input);
    guest_drain();
    guest_turn();
    guest_pause();
    virtio_mmio_free(mmio);
    if (target->end)
        target->end();
    CHECK_OK(loop_release_removed_files(loop));
}
