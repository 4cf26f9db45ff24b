#include "vmm/arch/x86_64/ioapic.h"

enum {
    SELECT_OFFSET = 0x00,
    WINDOW_OFFSET = 0x10
};
enum {
    ID_REGISTER = 0,
    VERSION_REGISTER = 1,
    FIRST_ENTRY_REGISTER = 0x10
};

#define VERSION 0x11
#define ID_MASK 0x0f000000

#define ENTRY_VECTOR_AND_DELIVERY 0x7ff
#define ENTRY_LOGICAL (1u << 11)
#define ENTRY_READ_ONLY (1u << 12 | 1u << 14) /* delivery status and remote IRR: always clear */
#define ENTRY_MASKED (1u << 16)
#define ENTRY_DESTINATION_SHIFT 56

#define MESSAGE_LOGICAL (1u << 2)
#define MESSAGE_DESTINATION_SHIFT 12

static const struct state_field fields[] = {
    STATE_FIELD(struct ioapic, select),
    STATE_FIELD(struct ioapic, id),
    STATE_FIELD(struct ioapic, entries),
};
const struct state_table ioapic_table = STATE_TABLE("ioapic", 1, fields);

void ioapic_init(struct ioapic *ioapic)
{
    *ioapic = (struct ioapic){0};
    for (unsigned pin = 0; pin < IOAPIC_PINS; pin++)
        ioapic->entries[pin] = ENTRY_MASKED;
}

struct ioapic_message ioapic_message(const struct ioapic *ioapic, unsigned pin)
{
    uint64_t entry = ioapic->entries[pin];
    if (entry & ENTRY_MASKED)
        return (struct ioapic_message){0};
    uint32_t destination = (uint32_t)(entry >> ENTRY_DESTINATION_SHIFT);
    return (struct ioapic_message){
        .address = LOCAL_APIC_ADDRESS | destination << MESSAGE_DESTINATION_SHIFT |
                   (entry & ENTRY_LOGICAL ? MESSAGE_LOGICAL : 0),
        .data = entry & ENTRY_VECTOR_AND_DELIVERY,
    };
}

/* Each entry is two registers, the low half first. IOAPIC_PINS or more if none is selected. */
static uint32_t selected_pin(const struct ioapic *ioapic)
{
    return (ioapic->select - FIRST_ENTRY_REGISTER) / 2;
}

static unsigned selected_shift(const struct ioapic *ioapic)
{
    return ioapic->select % 2 * 32;
}

uint32_t ioapic_read(const struct ioapic *ioapic, uint64_t offset)
{
    if (offset != WINDOW_OFFSET)
        return offset == SELECT_OFFSET ? ioapic->select : 0;
    if (ioapic->select == VERSION_REGISTER)
        return (IOAPIC_PINS - 1) << 16 | VERSION;
    if (selected_pin(ioapic) < IOAPIC_PINS)
        return (uint32_t)(ioapic->entries[selected_pin(ioapic)] >> selected_shift(ioapic));
    return ioapic->select < FIRST_ENTRY_REGISTER ? ioapic->id : 0;
}

bool ioapic_write(struct ioapic *ioapic, uint64_t offset, uint32_t value)
{
    if (offset == SELECT_OFFSET)
        ioapic->select = value & UINT8_MAX;
    if (offset == WINDOW_OFFSET && ioapic->select == ID_REGISTER)
        ioapic->id = value & ID_MASK;
    uint32_t pin = selected_pin(ioapic);
    if (offset != WINDOW_OFFSET || pin >= IOAPIC_PINS)
        return false;

    struct ioapic_message before = ioapic_message(ioapic, pin);
    uint64_t kept = ioapic->entries[pin] & ~((uint64_t)UINT32_MAX << selected_shift(ioapic));
    ioapic->entries[pin] =
        (kept | (uint64_t)value << selected_shift(ioapic)) & ~(uint64_t)ENTRY_READ_ONLY;
    struct ioapic_message after = ioapic_message(ioapic, pin);
    return before.address != after.address || before.data != after.data;
}
