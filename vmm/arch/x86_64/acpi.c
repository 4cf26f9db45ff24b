#include "vmm/arch/x86_64/acpi.h"

#include <stdio.h>
#include <string.h>

#include "vmm/arch/arch.h"
#include "vmm/arch/x86_64/aml.h"
#include "vmm/arch/x86_64/layout.h"

#define PACKED __attribute__((packed))
#define TABLE_ALIGNMENT 64

/* The structures of ACPI 6.5, section 5.2. */

struct PACKED root_pointer {
    char signature[8];
    uint8_t checksum; /* of the fields before `length` */
    char oem[6];
    uint8_t revision;
    uint32_t rsdt;
    uint32_t length;
    uint64_t xsdt;
    uint8_t extended_checksum;
    uint8_t reserved[3];
};

struct PACKED table_header {
    char signature[4];
    uint32_t length;
    uint8_t revision;
    uint8_t checksum;
    char oem[6];
    char oem_table[8];
    uint32_t oem_revision;
    char creator[4];
    uint32_t creator_revision;
};

struct PACKED generic_address {
    uint8_t space, bit_width, bit_offset, access_size;
    uint64_t address;
};

#define BYTE_PORT(port)                                                                            \
    {                                                                                              \
        .space = 1, .bit_width = 8, .access_size = 1, .address = (port)                            \
    }

struct PACKED fadt_body {
    uint8_t legacy_hardware[73];
    uint16_t boot_flags;
    uint8_t reserved;
    uint32_t flags;
    struct generic_address reset_register;
    uint8_t reset_value;
    uint16_t arm_boot_flags;
    uint8_t minor_version;
    uint64_t facs;
    uint64_t dsdt;
    struct generic_address legacy_registers[8];
    struct generic_address sleep_control;
    struct generic_address sleep_status;
    char hypervisor[8];
};

_Static_assert(sizeof(struct table_header) + sizeof(struct fadt_body) == 276, "FADT revision 6");

enum {
    BOOT_NO_VGA = 1 << 2,
    BOOT_NO_CMOS_CLOCK = 1 << 5,
    FLAG_NO_FIXED_POWER_BUTTON = 1 << 4,
    FLAG_NO_FIXED_SLEEP_BUTTON = 1 << 5,
    FLAG_RESET_REGISTER = 1 << 10,
    FLAG_HARDWARE_REDUCED = 1 << 20,
};

struct PACKED madt_body {
    uint32_t local_apic_address;
    uint32_t flags;
    struct PACKED {
        uint8_t type, length, id, reserved;
        uint32_t address, first_interrupt;
    } ioapic;
    struct PACKED madt_processor {
        uint8_t type, length, uid, apic_id;
        uint32_t enabled;
    } processors[MACHINE_VCPUS_MAX];
};

enum {
    MADT_LOCAL_APIC = 0,
    MADT_IOAPIC = 1
};

struct table_writer {
    struct guest_memory *memory;
    uint64_t next;
};

static uint8_t sum(const void *data, size_t size)
{
    uint8_t total = 0;
    for (size_t i = 0; i < size; i++)
        total += ((const uint8_t *)data)[i];
    return total;
}

static struct error *write_table(struct table_writer *writer, const char *signature,
                                 uint8_t revision, const void *body, size_t size, uint64_t *address)
{
    struct table_header header = {
        .length = (uint32_t)(sizeof header + size),
        .revision = revision,
        .oem = "CLOCHE",
        .oem_table = "MICROVM ",
        .oem_revision = MACHINE_VERSION,
        .creator = "CLCH",
        .creator_revision = 1,
    };
    memcpy(header.signature, signature, sizeof header.signature);
    header.checksum = (uint8_t) - (sum(&header, sizeof header) + sum(body, size));

    *address = writer->next;
    writer->next = align_up(*address + header.length, TABLE_ALIGNMENT);
    TRY(guest_memory_write(writer->memory, GUEST_ADDRESS(*address), &header, sizeof header));
    return guest_memory_write(writer->memory, GUEST_ADDRESS(*address + sizeof header), body, size);
}

static size_t open_device(struct aml *aml, const char *name, const char *hardware_id, uint32_t uid)
{
    size_t mark = aml_open_device(aml, name);
    aml_name(aml, "_HID");
    aml_string(aml, hardware_id);
    aml_name(aml, "_UID");
    aml_integer(aml, uid);
    return mark;
}

static void describe_device(struct aml *aml, const char *name, const char *hardware_id,
                            uint32_t uid, struct aml_resources resources)
{
    size_t device = open_device(aml, name, hardware_id, uid);
    aml_resources(aml, resources);
    aml_close(aml, device);
}

static void name_pair(struct aml *aml, const char *name, uint32_t first, uint32_t second)
{
    aml_name(aml, name);
    size_t package = aml_open_package(aml, 2);
    aml_integer(aml, first);
    aml_integer(aml, second);
    aml_close(aml, package);
}

/* VMGenID has no interrupt of its own: a generic event device turns one into a notification. */
static void describe_generation_id(struct aml *aml)
{
    enum {
        FIRST_DEVICE_NOTIFICATION = 0x80
    };

    size_t device = open_device(aml, "VGEN", "VMGENCTR", 0);
    aml_name(aml, "_CID");
    aml_string(aml, "VM_Gen_Counter");
    name_pair(aml, "ADDR", GENERATION_ID_ADDRESS, 0);
    aml_close(aml, device);

    device = open_device(aml, "GED_", "ACPI0013", 0);
    aml_resources(aml, (struct aml_resources){.interrupt = GENERATION_INTERRUPT});
    size_t method = aml_open_method(aml, "_EVT", 1);
    aml_notify(aml, "VGEN", FIRST_DEVICE_NOTIFICATION);
    aml_close(aml, method);
    aml_close(aml, device);
}

static struct error *write_dsdt(struct table_writer *writer, size_t place_count, uint64_t *address)
{
    struct aml aml = {0};
    name_pair(&aml, "_S5_", SLEEP_TYPE_OFF, 0);

    size_t bus = aml_open_scope(&aml, "_SB_");
    describe_device(&aml, "COM1", "PNP0501", 0,
                    (struct aml_resources){.port = SERIAL_PORT,
                                           .port_count = SERIAL_REGISTER_COUNT,
                                           .interrupt = SERIAL_INTERRUPT});
    describe_device(&aml, "PANC", "QEMU0001", 0,
                    (struct aml_resources){.port = PANIC_PORT, .port_count = 1});
    describe_generation_id(&aml);
    for (uint32_t place = 0; place < place_count; place++) {
        char name[16];
        snprintf(name, sizeof name, "VR%02u", place);
        describe_device(&aml, name, "LNRO0005", place,
                        (struct aml_resources){.memory = VIRTIO_ADDRESS + place * PLACE_BYTES,
                                               .memory_size = PLACE_BYTES,
                                               .interrupt = VIRTIO_INTERRUPT + place});
    }
    aml_close(&aml, bus);

    if (aml.overflowed)
        return error_host(ENOBUFS, "describe %zu virtio devices", place_count);
    return write_table(writer, "DSDT", 2, aml.bytes, aml.size, address);
}

static struct error *write_fadt(struct table_writer *writer, uint64_t dsdt, uint64_t *address)
{
    struct fadt_body body = {
        .boot_flags = BOOT_NO_VGA | BOOT_NO_CMOS_CLOCK,
        .flags = FLAG_HARDWARE_REDUCED | FLAG_RESET_REGISTER | FLAG_NO_FIXED_POWER_BUTTON |
                 FLAG_NO_FIXED_SLEEP_BUTTON,
        .reset_register = BYTE_PORT(RESET_PORT),
        .reset_value = RESET_VALUE,
        .dsdt = dsdt,
        .sleep_control = BYTE_PORT(SLEEP_CONTROL_PORT),
        .sleep_status = BYTE_PORT(SLEEP_STATUS_PORT),
        .hypervisor = "CLOCHE",
    };
    return write_table(writer, "FACP", 6, &body, sizeof body, address);
}

static struct error *write_madt(struct table_writer *writer, size_t vcpu_count, uint64_t *address)
{
    struct madt_body body = {
        .local_apic_address = LOCAL_APIC_ADDRESS,
        .ioapic = {MADT_IOAPIC, sizeof body.ioapic, .address = IOAPIC_ADDRESS},
    };
    for (size_t i = 0; i < vcpu_count; i++)
        body.processors[i] = (struct madt_processor){MADT_LOCAL_APIC, sizeof body.processors[i],
                                                     (uint8_t)i, (uint8_t)i, true};
    size_t size = offsetof(struct madt_body, processors) + vcpu_count * sizeof body.processors[0];
    return write_table(writer, "APIC", 5, &body, size, address);
}

struct error *acpi_write_tables(struct guest_memory *memory, size_t vcpu_count, size_t place_count)
{
    struct table_writer writer = {memory, ACPI_ADDRESS + TABLE_ALIGNMENT};
    uint64_t dsdt = 0, listed[2], xsdt;
    TRY(write_dsdt(&writer, place_count, &dsdt));
    TRY(write_fadt(&writer, dsdt, &listed[0]));
    TRY(write_madt(&writer, vcpu_count, &listed[1]));
    TRY(write_table(&writer, "XSDT", 1, listed, sizeof listed, &xsdt));

    struct root_pointer root = {
        .signature = "RSD PTR ",
        .oem = "CLOCHE",
        .revision = 2,
        .length = sizeof root,
        .xsdt = xsdt,
    };
    root.checksum = (uint8_t)-sum(&root, offsetof(struct root_pointer, length));
    root.extended_checksum = (uint8_t)-sum(&root, sizeof root);
    return guest_memory_write(memory, GUEST_ADDRESS(ACPI_ADDRESS), &root, sizeof root);
}
