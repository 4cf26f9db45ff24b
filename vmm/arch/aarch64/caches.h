/*
 * What the processor remembers of guest memory, and a reset has to make it forget. An emulator has
 * none of these caches, so no test there can show a mistake. In Linux's arch/arm64/kvm:
 *
 * - KVM cleans a page and drops its instructions when it maps it for the guest (hyp/pgtable.c,
 *   stage2_map_walker_try_leaf). That covers a boot, a restore, and pages that a reset maps anew.
 * - It never hears of a write to a page that is mapped already. That is arch_sync_memory's job.
 * - Setting a vCPU's registers flushes no TLB, though the guest's page tables have changed.
 */
#pragma once

#include "vmm/kvm.h"

/* Whether arch_sync_memory falls short, because instructions are cached by the guest's address. */
bool caches_alias_instructions(void);

/*
 * No ioctl just flushes a guest's TLBs. Starting a slot's dirty log does, for all of the guest's
 * addresses on all processors (mmu.c, kvm_mmu_wp_memory_region). So one page has a slot for this.
 * With KVM_DIRTY_LOG_INITIALLY_SET, which we leave off, KVM would skip that flush.
 */
MUST_CHECK struct error *caches_add_flush_slot(int vm_fd, struct kvm_userspace_memory_region *slot);
MUST_CHECK struct error *caches_flush_translations(int vm_fd,
                                                   struct kvm_userspace_memory_region slot);
