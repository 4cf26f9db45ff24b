#include "tests/unit/unit.h"
#include "vmm/arch/arch.h"
#include "vmm/arch/x86_64/acpi.h"
#include "vmm/arch/x86_64/ioapic.h"

static uint64_t number_at(const uint8_t *bytes, size_t size)
{
    uint64_t value = 0;
    memcpy(&value, bytes, size);
    return value;
}

static void assert_sums_to_zero(const uint8_t *bytes, size_t size)
{
    uint8_t sum = 0;
    while (size > 0)
        sum += bytes[--size];
    ck_assert_uint_eq(sum, 0);
}

/* Follows a pointer to a table, and checks it. */
static const uint8_t *table_at(const uint8_t *memory, const uint8_t *pointer, const char *signature)
{
    const uint8_t *table = memory + number_at(pointer, 8);
    ck_assert_mem_eq(table, signature, 4);
    assert_sums_to_zero(table, number_at(table + 4, 4));
    return table;
}

TEST(the_acpi_tables_of_the_largest_machine_link_up)
{
    AUTO(guest_memory_free) struct guest_memory *memory = NULL;
    assert_ok(guest_memory_new(&(struct guest_region){{0}, MIB}, 1, &memory));
    assert_ok(acpi_write_tables(memory, MACHINE_VCPUS_MAX, PLACE_COUNT));

    const uint8_t *base = guest_memory_base(memory), *root = base + ACPI_ADDRESS;
    ck_assert_mem_eq(root, "RSD PTR ", 8);
    assert_sums_to_zero(root, 20);
    assert_sums_to_zero(root, 36);
    const uint8_t *xsdt = table_at(base, root + 24, "XSDT");
    const uint8_t *fadt = table_at(base, xsdt + 36, "FACP");
    const uint8_t *madt = table_at(base, xsdt + 44, "APIC");
    const uint8_t *dsdt = table_at(base, fadt + 140, "DSDT");
    ck_assert_uint_eq(number_at(fadt + 248, 8), SLEEP_CONTROL_PORT);
    ck_assert_uint_eq(number_at(madt + 4, 4), 44 + 12 + 8 * MACHINE_VCPUS_MAX);
    ck_assert_ptr_nonnull(memmem(dsdt, number_at(dsdt + 4, 4), "VR12", 4));
}

static bool write_register(struct ioapic *ioapic, uint32_t index, uint32_t value)
{
    ioapic_write(ioapic, 0, index);
    return ioapic_write(ioapic, 0x10, value);
}

TEST(an_ioapic_pin_has_a_message_only_while_it_is_unmasked)
{
    struct ioapic ioapic;
    ioapic_init(&ioapic);
    ck_assert(!write_register(&ioapic, 0x10 + 2 * 6 + 1, 3u << 24));
    ck_assert_uint_eq(ioapic_message(&ioapic, 6).address, 0);

    ck_assert(write_register(&ioapic, 0x10 + 2 * 6, 0x5821));
    ck_assert_uint_eq(ioapic_read(&ioapic, 0x10), 0x0821);
    ck_assert_uint_eq(ioapic_message(&ioapic, 6).address, 0xfee03004);
    ck_assert_uint_eq(ioapic_message(&ioapic, 6).data, 0x21);

    ck_assert(!write_register(&ioapic, 0x10 + 2 * IOAPIC_PINS, 0x21));
    ck_assert(!write_register(&ioapic, 1, 0));
    ck_assert_uint_eq(ioapic_read(&ioapic, 0x10), 0x170011);
}
