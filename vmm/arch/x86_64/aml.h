/* Writes the little of the ACPI Machine Language (ACPI 6.5, chapter 20) that our DSDT needs. */
#pragma once

#include "base/util.h"

#define AML_BYTES_MAX 4096

/* Starts as zeros. Writing past its end sets `overflowed`, to be checked once at the end. */
struct aml {
    uint8_t bytes[AML_BYTES_MAX];
    size_t size;
    bool overflowed;
};

/* Each of these opens a block, and returns the mark that aml_close takes. Names have four bytes. */
size_t aml_open_scope(struct aml *aml, const char *name);
size_t aml_open_device(struct aml *aml, const char *name);
size_t aml_open_method(struct aml *aml, const char *name, uint8_t argument_count);
size_t aml_open_package(struct aml *aml, uint8_t element_count);
void aml_close(struct aml *aml, size_t mark);

/* Names the value that is written next. */
void aml_name(struct aml *aml, const char *name);
void aml_integer(struct aml *aml, uint32_t value);
void aml_string(struct aml *aml, const char *text);
void aml_notify(struct aml *aml, const char *device, uint32_t value);

/* A device's _CRS. A part that is zero is left out. Interrupts are edge-triggered. */
struct aml_resources {
    uint32_t memory, memory_size;
    uint16_t port;
    uint8_t port_count;
    uint32_t interrupt;
};

void aml_resources(struct aml *aml, struct aml_resources resources);
