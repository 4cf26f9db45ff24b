/* The MMIO transport's registers and saved state, with the smallest device behind it: rng. */
#include "devices/rng/rng.h"
#include "tests/fuzz/guest.h"

static struct virtio_device *create(void)
{
    struct virtio_device *device;
    CHECK_OK(rng_new(guest_loop(), &device));
    return device;
}

static void act(struct span *input)
{
    if (take_chance(input, 2) && guest_turn_hostile()) {
        guest_access_register(input);
        return;
    }
    struct span ignored = take_span(input, 3);
    size_t size = take_size(input, 16 * KIB);
    if (size > 0 || guest_turn_hostile())
        guest_submit(input, 0, ignored, size, 0);
}

static void completed(unsigned queue, const struct guest_request *request, struct span writable,
                      size_t written)
{
    CHECK(written == MIN(writable.size, 4 * KIB));
    CHECK(written < 16 || !is_all_zeros(writable.data, written));
}

void fuzz_set_up(void)
{
    static const struct guest_target target = {
        .create = create, .act = act, .completed = completed, .prompt_queues = 1};
    guest_set_up(&target, 64 * KIB);
}

void fuzz_run(struct span input)
{
    guest_run(input);
}

void fuzz_make_seeds(void)
{
    fuzz_seed_noise(64, 400);
}
