#include "base/state.h"
#include "tests/unit/unit.h"

struct sample {
    uint8_t small;
    uint32_t large;
    uint16_t later[2];
};

static const struct state_field fields[] = {
    STATE_FIELD(struct sample, small),
    STATE_FIELD(struct sample, large),
    STATE_FIELD_SINCE(struct sample, later, 2),
};
static const struct state_table first_version = {"sample", 1, fields, 2};
static const struct state_table second_version = STATE_TABLE("sample", 2, fields);

static const uint8_t stored[] = "sample\0\0\0\0\0\0\0\0\0\0"
                                "\x07\x00\x02\x00\x09\x00\x00\x00"
                                "\x01\x05\x04\x03\x02\x06\x00\x07\x00";
#define STORED_SIZE (sizeof stored - 1)

TEST(state_is_stored_as_these_exact_bytes)
{
    AUTO_STATE_WRITER struct state_writer writer = {0};
    assert_ok(state_save(&writer, &second_version, 7, &(struct sample){1, 0x02030405, {6, 7}}));
    ck_assert_uint_eq(writer.size, STORED_SIZE);
    ck_assert_mem_eq(writer.data, stored, STORED_SIZE);
}

TEST(every_truncation_is_refused)
{
    struct sample sample;
    assert_ok(state_load(&(struct state_reader){stored, STORED_SIZE}, &second_version, 7, &sample));
    ck_assert_uint_eq(sample.large, 0x02030405);
    for (size_t size = 1; size < STORED_SIZE; size++)
        assert_fails(state_load(&(struct state_reader){stored, size}, &second_version, 7, &sample),
                     "cut short");
}

TEST(older_state_leaves_newer_fields_zero)
{
    AUTO_STATE_WRITER struct state_writer writer = {0};
    assert_ok(state_save(&writer, &first_version, 0, &(struct sample){9, 9, {9, 9}}));
    assert_ok(state_save(&writer, &first_version, 1, &(struct sample){1, 2, {3, 4}}));

    struct sample sample = {.later = {5, 5}};
    assert_ok(
        state_load(&(struct state_reader){writer.data, writer.size}, &second_version, 1, &sample));
    ck_assert_uint_eq(sample.small, 1);
    ck_assert_uint_eq(sample.large, 2);
    ck_assert_uint_eq(sample.later[0] + sample.later[1], 0);
}

TEST(newer_missing_and_misshapen_sections_are_named)
{
    struct sample sample;
    struct state_reader reader = {stored, STORED_SIZE};
    assert_fails(state_load(&reader, &first_version, 7, &sample), "has version 2");
    assert_fails(state_load(&reader, &second_version, 8, &sample), "lacks \"sample\" number 8");
    assert_fails(state_load(&reader, &(struct state_table){"sample", 2, fields, 1}, 7, &sample),
                 "cannot have 9 bytes");
}
