#include "base/state.h"

#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
               "fields are stored as they are in memory");

struct section_header {
    char name[16];
    uint16_t instance;
    uint16_t version;
    uint32_t length;
};

_Static_assert(sizeof(struct section_header) == 24, "the header has no padding");

void state_writer_clear(struct state_writer *writer)
{
    free(writer->data);
    *writer = (struct state_writer){0};
}

static struct error *append(struct state_writer *writer, const void *data, size_t size)
{
    if (size > writer->capacity - writer->size) {
        size_t capacity = 2 * (writer->size + size);
        uint8_t *grown = realloc(writer->data, capacity);
        if (!grown)
            return error_no_memory();
        writer->data = grown;
        writer->capacity = capacity;
    }
    memcpy(writer->data + writer->size, data, size);
    writer->size += size;
    return NULL;
}

static size_t section_length(const struct state_table *table, uint16_t version)
{
    size_t length = 0;
    for (size_t i = 0; i < table->field_count; i++) {
        if (table->fields[i].since <= version)
            length += table->fields[i].size;
    }
    return length;
}

struct error *state_save(struct state_writer *writer, const struct state_table *table,
                         uint16_t instance, const void *object)
{
    struct section_header header = {
        .instance = instance,
        .version = table->version,
        .length = (uint32_t)section_length(table, table->version),
    };
    memcpy(header.name, table->name, strnlen(table->name, sizeof header.name - 1));
    TRY(append(writer, &header, sizeof header));
    for (size_t i = 0; i < table->field_count; i++)
        TRY(append(writer, (const char *)object + table->fields[i].offset, table->fields[i].size));
    return NULL;
}

static struct error *decode(const struct state_table *table, const struct section_header *header,
                            const uint8_t *data, void *object)
{
    if (header->version > table->version)
        return state_incompatible("\"%s\" state has version %u, and this program knows up to %u",
                                  table->name, header->version, table->version);
    if (header->version == 0 || header->length != section_length(table, header->version))
        return state_damaged("\"%s\" state of version %u cannot have %u bytes", table->name,
                             header->version, header->length);

    for (size_t i = 0; i < table->field_count; i++) {
        const struct state_field *field = &table->fields[i];
        if (field->since > header->version) {
            memset((char *)object + field->offset, 0, field->size);
            continue;
        }
        memcpy((char *)object + field->offset, data, field->size);
        data += field->size;
    }
    return NULL;
}

struct error *state_load(const struct state_reader *reader, const struct state_table *table,
                         uint16_t instance, void *object)
{
    struct section_header header;
    for (size_t at = 0; at < reader->size; at += header.length) {
        if (!range_fits(at, sizeof header, reader->size))
            return state_damaged("the machine state is cut short");
        memcpy(&header, reader->data + at, sizeof header);
        at += sizeof header;
        if (!range_fits(at, header.length, reader->size))
            return state_damaged("the machine state is cut short");
        if (header.instance == instance && !strncmp(header.name, table->name, sizeof header.name))
            return decode(table, &header, reader->data + at, object);
    }
    return state_damaged("the machine state lacks \"%s\" number %u", table->name, instance);
}
