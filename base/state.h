/*
 * Saved state: a series of named, versioned sections, each described by one table that drives both
 * saving and loading. A section is a 16-byte name, a 16-bit instance, a 16-bit version and a 32-bit
 * length, then its fields in table order, little-endian and without padding.
 *
 * Saved state is untrusted. Loading only decodes; the owner validates before it applies.
 */
#pragma once

#include "base/error.h"

struct state_field {
    size_t offset;
    size_t size;
    uint16_t since; /* the table version that added it: older state leaves it zero */
};

/* An integer, an array of integers, or a structure whose layout the kernel's ABI fixes. */
#define STATE_FIELD_SINCE(type, member, version)                                                   \
    {                                                                                              \
        offsetof(type, member), sizeof(((type *)0)->member), version                               \
    }
#define STATE_FIELD(type, member) STATE_FIELD_SINCE(type, member, 1)

struct state_table {
    const char *name; /* at most 15 bytes */
    uint16_t version;
    const struct state_field *fields;
    size_t field_count;
};

#define STATE_TABLE(name, version, fields)                                                         \
    {                                                                                              \
        name, version, fields, ARRAY_SIZE(fields)                                                  \
    }

/* Starts as zeros. */
struct state_writer {
    uint8_t *data;
    size_t size;
    size_t capacity;
};

void state_writer_clear(struct state_writer *writer);
#define AUTO_STATE_WRITER __attribute__((cleanup(state_writer_clear)))

MUST_CHECK struct error *state_save(struct state_writer *writer, const struct state_table *table,
                                    uint16_t instance, const void *object);

struct state_reader {
    const uint8_t *data;
    size_t size;
};

MUST_CHECK struct error *state_load(const struct state_reader *reader,
                                    const struct state_table *table, uint16_t instance,
                                    void *object);

/* The input errors for state that cannot be right, and for state that this host cannot run. */
#define state_damaged(...) error_input("snapshot_damaged", __VA_ARGS__)
#define state_incompatible(...) error_input("snapshot_incompatible", __VA_ARGS__)
