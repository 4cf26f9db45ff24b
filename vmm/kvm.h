/* KVM's ioctls, with errors that name them. */
#pragma once

#include <errno.h>
#include <linux/kvm.h>
#include <sys/ioctl.h>

#include "base/error.h"

#define KVM_CALL(fd, request, argument)                                                            \
    (ioctl(fd, request, argument) < 0 ? error_host(errno, #request) : NULL)

/*
 * On arm64 the type of a VM is its number of address bits, and a host with fewer than the usual 40
 * refuses the default. Elsewhere the capability reads as 0, which is the ordinary type.
 */
static inline int kvm_create_vm(int kvm_fd)
{
    int bits = ioctl(kvm_fd, KVM_CHECK_EXTENSION, KVM_CAP_ARM_VM_IPA_SIZE);
    unsigned long type = bits > 0 && bits < 40 ? (unsigned long)bits : 0;
    return (int)TEMP_FAILURE_RETRY(ioctl(kvm_fd, KVM_CREATE_VM, type));
}

/* Of Linux 6.11. */
#ifndef KVM_PRE_FAULT_MEMORY
struct kvm_pre_fault_memory {
    uint64_t gpa, size, flags, padding[5];
};
#define KVM_PRE_FAULT_MEMORY _IOWR(KVMIO, 0xd5, struct kvm_pre_fault_memory)
#endif
