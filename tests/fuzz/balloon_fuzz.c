/* The balloon: a large report zeroes its whole pages, and nothing else changes a byte. */
#include "devices/balloon/balloon.h"
#include "tests/fuzz/guest.h"

#define REPORTING_QUEUE 2
#define EDGE_BYTES (16 * KIB)
#define HIGH_BYTES (2 * MIB + 2 * EDGE_BYTES)

static struct virtio_device *create(void)
{
    struct virtio_device *device;
    CHECK_OK(balloon_new(guest_loop(), &device));
    return device;
}

/* Both ends of the range lie in noise, so that a byte too many or too few shows. */
static void report(struct span *input, unsigned queue)
{
    size_t start = take_size(input, 2 * EDGE_BYTES - 1), cut = take_size(input, 2 * EDGE_BYTES - 1);
    struct guest_request request = {
        {{GUEST_HIGH_ADDRESS + start, HIGH_BYTES - start - cut, true}}, 1, .tag = true};
    guest_drain();
    guest_store(GUEST_HIGH_ADDRESS, fuzz_pattern(0), 2 * EDGE_BYTES);
    guest_store(GUEST_HIGH_ADDRESS + 2 * MIB, fuzz_pattern(2 * MIB), 2 * EDGE_BYTES);
    guest_submit_parts(queue, &request);
}

static void act(struct span *input)
{
    unsigned queue = take_below(input, VIRTIO_QUEUES_MAX);
    if (take_chance(input, 16)) {
        report(input, queue);
        return;
    }
    struct span page_numbers = take_span(input, 8);
    guest_submit(input, queue, page_numbers, take_size(input, 16 * KIB), false);
}

static void completed(unsigned queue, const struct guest_request *request, struct span writable,
                      size_t written)
{
    CHECK(written == 0);
    if (!request->tag)
        return;
    size_t start = request->parts[0].address - GUEST_HIGH_ADDRESS, end = start + writable.size;
    size_t head = 2 * EDGE_BYTES - start, tail = end - 2 * MIB;
    if (queue == REPORTING_QUEUE && writable.size >= 2 * MIB) {
        head = align_up(start, getpagesize()) - start;
        tail = end % getpagesize();
        CHECK(is_all_zeros(writable.data + head, writable.size - head - tail));
    }
    CHECK(memcmp(writable.data, fuzz_pattern(start), head) == 0);
    CHECK(memcmp(writable.data + writable.size - tail, fuzz_pattern(end - tail), tail) == 0);
}

void fuzz_set_up(void)
{
    static const struct guest_target target = {
        .create = create, .act = act, .completed = completed, .prompt_queues = 7};
    guest_set_up(&target, HIGH_BYTES);
}

void fuzz_run(struct span input)
{
    guest_run(input);
}

void fuzz_make_seeds(void)
{
    fuzz_seed_noise(32, 200);
}
