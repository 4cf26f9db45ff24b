#include "vmm/arch/aarch64/caches.h"

#include <sys/mman.h>

#include "vmm/arch/aarch64/layout.h"
#include "vmm/arch/arch.h"

/* Fields of CTR_EL0. */
#define INSTRUCTION_LINE_BYTES(type) ((uintptr_t)4 << ((type)&0xf))
#define DATA_LINE_BYTES(type) ((uintptr_t)4 << ((type) >> 16 & 0xf))
#define INSTRUCTIONS_BY_PHYSICAL_ADDRESS(type) (((type) >> 14 & 3) == 3)
#define INSTRUCTIONS_FOLLOW_DATA(type) ((type) >> 29 & 1)

/* Where processors differ or have errata, Linux traps the read and gives what is safe on all. */
static uint64_t cache_type(void)
{
    static uint64_t type; /* the control thread's */
    if (!type)
        __asm__("mrs %0, ctr_el0" : "=r"(type));
    return type;
}

bool caches_alias_instructions(void)
{
    return !INSTRUCTIONS_FOLLOW_DATA(cache_type()) &&
           !INSTRUCTIONS_BY_PHYSICAL_ADDRESS(cache_type());
}

/*
 * Cleans to the point of coherency, further than __builtin___clear_cache: a guest reads VMGenID
 * uncached, as it does everything while it starts a vCPU. Both instructions reach all processors,
 * and entering the guest synchronises its own.
 */
void arch_sync_memory(struct iovec span)
{
    const uint64_t type = cache_type();
    const uintptr_t start = (uintptr_t)span.iov_base, end = start + span.iov_len;
    for (uintptr_t step = DATA_LINE_BYTES(type), at = align_down(start, step); at < end; at += step)
        __asm__ volatile("dc cvac, %0" : : "r"(at) : "memory");
    __asm__ volatile("dsb sy" : : : "memory");
    if (INSTRUCTIONS_FOLLOW_DATA(type))
        return;
    for (uintptr_t step = INSTRUCTION_LINE_BYTES(type), at = align_down(start, step); at < end;
         at += step)
        __asm__ volatile("ic ivau, %0" : : "r"(at) : "memory");
    __asm__ volatile("dsb ish" : : : "memory");
}

struct error *caches_add_flush_slot(int vm_fd, struct kvm_userspace_memory_region *slot)
{
    size_t size = (size_t)sysconf(_SC_PAGESIZE);
    void *zeros = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (zeros == MAP_FAILED)
        return error_host(errno, "map a page");
    *slot = (struct kvm_userspace_memory_region){
        .slot = SLOT_OF_ARCH,
        .flags = KVM_MEM_READONLY,
        .guest_phys_addr = FLUSH_SLOT_ADDRESS,
        .memory_size = size,
        .userspace_addr = (uintptr_t)zeros,
    };
    return KVM_CALL(vm_fd, KVM_SET_USER_MEMORY_REGION, slot);
}

struct error *caches_flush_translations(int vm_fd, struct kvm_userspace_memory_region slot)
{
    slot.flags |= KVM_MEM_LOG_DIRTY_PAGES;
    TRY(KVM_CALL(vm_fd, KVM_SET_USER_MEMORY_REGION, &slot));
    slot.flags &= ~KVM_MEM_LOG_DIRTY_PAGES;
    return KVM_CALL(vm_fd, KVM_SET_USER_MEMORY_REGION, &slot);
}
