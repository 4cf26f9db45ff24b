#include "vmm/arch/x86_64/aml.h"

#include <string.h>

enum {
    NAME_OP = 0x08,
    DWORD_PREFIX = 0x0c,
    STRING_PREFIX = 0x0d,
    SCOPE_OP = 0x10,
    BUFFER_OP = 0x11,
    PACKAGE_OP = 0x12,
    METHOD_OP = 0x14,
    EXTENDED_OP_PREFIX = 0x5b,
    DEVICE_OP = 0x82,
    NOTIFY_OP = 0x86,
    NAME_BYTES = 4,
    TWO_BYTE_LENGTH = 0x40,
};

/* Resource descriptors (section 6.4). */
enum {
    IO_PORT_TAG = 0x47,
    END_TAG = 0x79,
    FIXED_MEMORY_TAG = 0x86,
    EXTENDED_INTERRUPT_TAG = 0x89,
    DECODES_16_BITS = 1,
    READ_WRITE = 1,
    CONSUMER_EDGE_HIGH = 3,
};

static void put(struct aml *aml, const void *data, size_t size)
{
    if (size > sizeof aml->bytes - aml->size) {
        aml->overflowed = true;
        return;
    }
    memcpy(aml->bytes + aml->size, data, size);
    aml->size += size;
}

#define PUT_BYTES(aml, ...)                                                                        \
    put(aml, (const uint8_t[]){__VA_ARGS__}, sizeof((const uint8_t[]){__VA_ARGS__}))

/* Every block's length takes two bytes, which is enough for all of `bytes`. */
static size_t open_block(struct aml *aml, uint8_t opcode)
{
    PUT_BYTES(aml, opcode);
    size_t mark = aml->size;
    PUT_BYTES(aml, 0, 0);
    return mark;
}

void aml_close(struct aml *aml, size_t mark)
{
    if (aml->overflowed)
        return;
    size_t length = aml->size - mark;
    aml->bytes[mark] = TWO_BYTE_LENGTH | (length & 0x0f);
    aml->bytes[mark + 1] = (uint8_t)(length >> 4);
}

static size_t open_named_block(struct aml *aml, uint8_t opcode, const char *name)
{
    size_t mark = open_block(aml, opcode);
    put(aml, name, NAME_BYTES);
    return mark;
}

size_t aml_open_scope(struct aml *aml, const char *name)
{
    return open_named_block(aml, SCOPE_OP, name);
}

size_t aml_open_device(struct aml *aml, const char *name)
{
    PUT_BYTES(aml, EXTENDED_OP_PREFIX);
    return open_named_block(aml, DEVICE_OP, name);
}

size_t aml_open_method(struct aml *aml, const char *name, uint8_t argument_count)
{
    size_t mark = open_named_block(aml, METHOD_OP, name);
    PUT_BYTES(aml, argument_count);
    return mark;
}

size_t aml_open_package(struct aml *aml, uint8_t element_count)
{
    size_t mark = open_block(aml, PACKAGE_OP);
    PUT_BYTES(aml, element_count);
    return mark;
}

void aml_name(struct aml *aml, const char *name)
{
    PUT_BYTES(aml, NAME_OP);
    put(aml, name, NAME_BYTES);
}

void aml_integer(struct aml *aml, uint32_t value)
{
    PUT_BYTES(aml, DWORD_PREFIX);
    put(aml, &value, sizeof value);
}

void aml_string(struct aml *aml, const char *text)
{
    PUT_BYTES(aml, STRING_PREFIX);
    put(aml, text, strlen(text) + 1);
}

void aml_notify(struct aml *aml, const char *device, uint32_t value)
{
    PUT_BYTES(aml, NOTIFY_OP);
    put(aml, device, NAME_BYTES);
    aml_integer(aml, value);
}

void aml_resources(struct aml *aml, struct aml_resources resources)
{
    struct aml list = {0};
    if (resources.memory_size) {
        PUT_BYTES(&list, FIXED_MEMORY_TAG, 9, 0, READ_WRITE);
        put(&list, &resources.memory, sizeof resources.memory);
        put(&list, &resources.memory_size, sizeof resources.memory_size);
    }
    if (resources.port_count) {
        uint16_t lowest_and_highest[] = {resources.port, resources.port};
        PUT_BYTES(&list, IO_PORT_TAG, DECODES_16_BITS);
        put(&list, lowest_and_highest, sizeof lowest_and_highest);
        PUT_BYTES(&list, 1, resources.port_count);
    }
    if (resources.interrupt) {
        PUT_BYTES(&list, EXTENDED_INTERRUPT_TAG, 6, 0, CONSUMER_EDGE_HIGH, 1);
        put(&list, &resources.interrupt, sizeof resources.interrupt);
    }
    PUT_BYTES(&list, END_TAG, 0);

    aml_name(aml, "_CRS");
    size_t mark = open_block(aml, BUFFER_OP);
    aml_integer(aml, (uint32_t)list.size);
    put(aml, list.bytes, list.size);
    aml_close(aml, mark);
}
