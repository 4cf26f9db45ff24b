/*
 * An I/O APIC (Intel 82093AA) that only keeps the redirection table. Each unmasked pin becomes an
 * MSI route in KVM, so an irqfd reaches the vCPU directly; KVM's own I/O APIC takes a detour
 * through a kernel worker. Every source is edge-triggered, so no end of interrupt is needed.
 */
#pragma once

#include "base/state.h"
#include "vmm/arch/x86_64/layout.h"

#define IOAPIC_BYTES 4096

struct ioapic {
    uint32_t select;
    uint32_t id;
    uint64_t entries[IOAPIC_PINS];
};

struct ioapic_message {
    uint32_t address;
    uint32_t data;
};

void ioapic_init(struct ioapic *ioapic);

uint32_t ioapic_read(const struct ioapic *ioapic, uint64_t offset);

/* Returns whether some pin's message has changed. */
bool ioapic_write(struct ioapic *ioapic, uint64_t offset, uint32_t value);

/* What a pin sends. The address is 0 while it is masked. */
struct ioapic_message ioapic_message(const struct ioapic *ioapic, unsigned pin);

/* Any saved values are safe. */
extern const struct state_table ioapic_table;
