/* KVM's ioctls, with errors that name them. */
#pragma once

#include <errno.h>
#include <linux/kvm.h>
#include <sys/ioctl.h>

#include "base/error.h"

#define KVM_CALL(fd, request, argument)                                                            \
    (ioctl(fd, request, argument) < 0 ? error_host(errno, #request) : NULL)

/* Of Linux 6.11. */
#ifndef KVM_PRE_FAULT_MEMORY
struct kvm_pre_fault_memory {
    uint64_t gpa, size, flags, padding[5];
};
#define KVM_PRE_FAULT_MEMORY _IOWR(KVMIO, 0xd5, struct kvm_pre_fault_memory)
#endif
