/* Where things are in an x86-64 machine. Snapshots depend on every number here. */
#pragma once

#include "base/util.h"

/* What the loader leaves in low memory. The kernel takes it all back. */
#define BOOT_GDT_ADDRESS 0x1000
#define BOOT_PARAMETERS_ADDRESS 0x2000
#define BOOT_CMDLINE_ADDRESS 0x3000
#define BOOT_PAGE_TABLES_ADDRESS 0x4000 /* three pages */
#define BOOT_MAPPED_BYTES GIB           /* what those tables map one to one */

/* The range that a PC's firmware would have, and the kernel keeps out of. */
#define FIRMWARE_START 0x9f000
#define GENERATION_ID_ADDRESS 0xdf000
#define ACPI_ADDRESS 0xe0000
#define FIRMWARE_END 0x100000

/* RAM beyond 3 GiB continues at 4 GiB. Devices live in between. */
#define HOLE_START (3 * GIB)
#define HOLE_END (4 * GIB)
#define VIRTIO_ADDRESS 0xd0000000
#define IOAPIC_ADDRESS 0xfec00000
#define LOCAL_APIC_ADDRESS 0xfee00000
#define TSS_ADDRESS 0xfffbd000 /* three pages, for Intel processors without real mode in guests */

#define SERIAL_PORT 0x3f8
#define PANIC_PORT 0x505
#define SLEEP_CONTROL_PORT 0x600
#define SLEEP_STATUS_PORT 0x601
#define RESET_PORT 0x602

#define SLEEP_TYPE_OFF 5
#define RESET_VALUE 1

/* Pins of the I/O APIC. */
#define SERIAL_INTERRUPT 4
#define GENERATION_INTERRUPT 5
#define VIRTIO_INTERRUPT 6
#define IOAPIC_PINS 24
