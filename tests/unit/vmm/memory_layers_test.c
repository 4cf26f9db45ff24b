#include <stdio.h>

#include "tests/unit/unit.h"
#include "vmm/memory_layers.h"

#define SIZE (32 * MIB)

static struct guest_memory *new_memory(void)
{
    struct guest_memory *memory;
    assert_ok(guest_memory_new(&(struct guest_region){{0}, SIZE}, 1, &memory));
    return memory;
}

/* Writes runs of data and of zeros all over the memory. */
static void scribble(struct guest_memory *memory, uint64_t seed)
{
    static uint8_t data[20000];
    uint32_t choices[1500][2];
    unit_pattern(choices, sizeof choices, seed);
    unit_pattern(data, sizeof data, seed);
    for (size_t i = 0; i < ARRAY_SIZE(choices); i++) {
        static const uint8_t zeros[sizeof data];
        assert_ok(guest_memory_write(memory, GUEST_ADDRESS(choices[i][0] % (SIZE - sizeof data)),
                                     i % 4 ? data : zeros,
                                     i % 2 ? 1 : choices[i][1] % sizeof data));
    }
}

static int save(struct guest_memory *memory, uint8_t number, uint64_t *stored)
{
    struct layer_info info = {
        LAYER_MEMORY, (uint32_t)guest_memory_page_size(memory), SIZE, {{number}}, {{number - 1}}};
    AUTO_LAYER_INDEX struct layer_index index = {0};
    int fd = unit_file(NULL, 0);
    assert_ok(memory_layers_write(memory, guest_memory_dirty(memory), fd, &index));
    assert_ok(layer_finish(fd, &info, index.extents, index.count, NULL, 0));
    assert_ok(layer_seal(fd, &info, stored));
    bitmap_clear_all(guest_memory_dirty(memory));
    return fd;
}

static struct guest_memory *restore(const int *fds, uint8_t depth, size_t budget)
{
    struct guest_memory *memory = new_memory();
    AUTO_LAYER_MAP struct layer_map map = {0};
    assert_ok(
        layer_map_load(fds, depth, &(struct layer_info){LAYER_MEMORY, 0, SIZE, {{depth}}}, &map));
    assert_ok(memory_layers_map(memory, &map, fds, budget));
    return memory;
}

static size_t count_layer_mappings(void)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    ck_assert_ptr_nonnull(maps);
    size_t count = 0;
    for (char line[512]; fgets(line, sizeof line, maps);)
        count += strstr(line, "memfd:unit") != NULL;
    fclose(maps);
    return count;
}

TEST(a_chain_restores_exactly_within_any_budget_of_mappings)
{
    AUTO(guest_memory_free) struct guest_memory *source = new_memory();
    int fds[4];
    uint64_t stored;
    for (uint8_t i = 0; i < 4; i++) {
        scribble(source, i + 1);
        fds[i] = save(source, i + 1, &stored);
    }

    const size_t budgets[] = {0, 500, MEMORY_MAPPINGS_MAX};
    for (size_t i = 0; i < ARRAY_SIZE(budgets); i++) {
        AUTO(guest_memory_free) struct guest_memory *copy = restore(fds, 4, budgets[i]);
        ck_assert_uint_le(count_layer_mappings(), budgets[i]);
        ck_assert_uint_ge(count_layer_mappings(), i == 0 ? 0 : budgets[i - 1] + 1);
        ck_assert(memcmp(guest_memory_base(copy), guest_memory_base(source), SIZE) == 0);

        scribble(copy, 9);
        for (size_t layer = 0; layer < 4; layer++)
            assert_ok(layer_verify(fds[layer]));
    }
}

TEST(zero_pages_are_recorded_but_not_stored)
{
    AUTO(guest_memory_free) struct guest_memory *source = new_memory();
    static uint8_t data[MIB];
    uint64_t stored;
    memset(data, 1, sizeof data);
    assert_ok(guest_memory_write(source, GUEST_ADDRESS(MIB), data, sizeof data));
    int first = save(source, 1, &stored);
    ck_assert_uint_eq(stored, MIB + 144);

    memset(data, 0, sizeof data);
    assert_ok(guest_memory_write(source, GUEST_ADDRESS(MIB), data, sizeof data));
    int second = save(source, 2, &stored);
    ck_assert_uint_eq(stored, 144);

    AUTO(guest_memory_free) struct guest_memory *copy = restore((int[]){first, second}, 2, 10);
    ck_assert(memcmp(guest_memory_base(copy) + MIB, data, sizeof data) == 0);
}
