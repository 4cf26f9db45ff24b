/* Loads Linux for its 64-bit boot protocol (Documentation/arch/x86/boot.rst). Needs no KVM. */
#pragma once

#include "vmm/arch/arch.h"

/* Takes an ELF vmlinux or a bzImage, and writes the boot parameters that go with it. */
MUST_CHECK struct error *loader_load(struct guest_memory *memory, const struct boot_files *files,
                                     uint64_t *entry);

/* Writes a descriptor table and page tables, and sets the registers that start at `entry`. */
MUST_CHECK struct error *loader_enter_long_mode(struct guest_memory *memory, uint64_t entry,
                                                struct kvm_regs *registers,
                                                struct kvm_sregs *special);

/* Whether the reset that the guest has asked for is the one that follows a panic. */
bool loader_reset_follows_panic(const struct guest_memory *memory);
