/* The tables that describe the machine: hardware-reduced ACPI 6, with no firmware behind it. */
#pragma once

#include "base/guest_memory.h"

/* Writes them at ACPI_ADDRESS, the root pointer first. */
MUST_CHECK struct error *acpi_write_tables(struct guest_memory *memory, size_t vcpu_count,
                                           size_t place_count);
