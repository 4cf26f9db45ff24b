/* Where things are in an arm64 machine. Snapshots depend on every number here. */
#pragma once

#include "base/util.h"

#define GIC_DISTRIBUTOR_ADDRESS 0x08000000
#define GIC_DISTRIBUTOR_BYTES (64 * KIB)
#define GIC_REDISTRIBUTORS_ADDRESS 0x080a0000
#define GIC_REDISTRIBUTOR_BYTES (128 * KIB) /* for each vCPU */
#define SERIAL_ADDRESS 0x09000000
#define PANIC_ADDRESS 0x09010000
#define VIRTIO_ADDRESS 0x0a000000
#define FLUSH_SLOT_ADDRESS 0x0b000000 /* one page; see caches.h */

/* RAM is one region. Linux will not map VMGenID from its own memory, so it is not told of that. */
#define RAM_ADDRESS GIB
#define GENERATION_ID_ADDRESS RAM_ADDRESS
#define USABLE_RAM_ADDRESS (RAM_ADDRESS + 64 * KIB)
#define DEVICE_TREE_ADDRESS USABLE_RAM_ADDRESS
#define DEVICE_TREE_BYTES (64 * KIB)
#define KERNEL_BASE_ADDRESS (RAM_ADDRESS + 2 * MIB) /* the initrds follow the kernel */

/* The GIC's interrupts: first each vCPU's own, then those of the devices. */
#define GIC_PRIVATE_INTERRUPTS 32
#define GIC_INTERRUPTS 64
#define VIRTUAL_TIMER_INTERRUPT 27
#define PHYSICAL_TIMER_INTERRUPT 30

/* Counted from the first shared one, as both KVM_IRQFD and the device tree do. */
#define SERIAL_INTERRUPT 0
#define GENERATION_INTERRUPT 1
#define VIRTIO_INTERRUPT 2

/* The affinity fields of the MPIDR that KVM gives a vCPU. One SGI reaches 16 of them. */
static inline uint32_t vcpu_affinity(size_t index)
{
    return (uint32_t)(index / 16 << 8 | index % 16);
}
