#include "base/bitmap.h"
#include "tests/unit/unit.h"

TEST(a_bitmap_agrees_with_an_array_of_booleans)
{
    enum {
        BITS = 100000,
        STEPS = 300
    };
    static bool model[BITS];
    AUTO(bitmap_free) struct bitmap *bitmap = NULL;
    assert_ok(bitmap_new(BITS, &bitmap));

    uint32_t choices[STEPS][4];
    unit_pattern(choices, sizeof choices, 1);
    for (size_t step = 0; step < STEPS; step++) {
        const uint32_t *choice = choices[step];
        uint64_t first = choice[0] % BITS;
        uint64_t count = MIN(choice[1] % (step % 10 ? 200 : 40000), BITS - first);
        bool value = choice[2] % 2;
        (value ? bitmap_set : bitmap_clear)(bitmap, first, count);
        memset(model + first, value, count);

        for (int wanted = 0; wanted < 2; wanted++) {
            uint64_t from = choice[3] % BITS, expected = from;
            while (expected < BITS && model[expected] != wanted)
                expected++;
            ck_assert_uint_eq(bitmap_find(bitmap, wanted, from, BITS), expected);
        }
    }
    size_t differences = 0;
    for (uint64_t bit = 0; bit < BITS; bit++)
        differences += bitmap_test(bitmap, bit) != model[bit];
    ck_assert_uint_eq(differences, 0);
}

TEST(a_huge_bitmap_finds_merged_bits_and_forgets_them)
{
    const uint64_t bits = UINT64_C(1) << 31, words[] = {0, 0x8000000000000001};
    AUTO(bitmap_free) struct bitmap *bitmap = NULL;
    assert_ok(bitmap_new(bits, &bitmap));

    bitmap_merge(bitmap, bits - 128, words, 2);
    ck_assert_uint_eq(bitmap_find(bitmap, true, 0, bits), bits - 64);
    ck_assert_uint_eq(bitmap_find(bitmap, true, bits - 63, bits), bits - 1);
    ck_assert_uint_eq(bitmap_find(bitmap, true, 0, bits - 64), bits - 64);
    bitmap_clear_all(bitmap);
    ck_assert_uint_eq(bitmap_find(bitmap, true, 0, bits), bits);
}
