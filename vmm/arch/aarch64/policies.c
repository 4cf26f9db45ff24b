#include "vmm/arch/policies.h"

#include <linux/kvm.h>

/* clang-format off */
const struct seccomp_rule arch_setup_rules[] = {
    ALLOW_IOCTL(KVM_CHECK_EXTENSION, "the size of addresses, SVE and pointer authentication"),
    ALLOW_IOCTL(KVM_CREATE_DEVICE, "the GIC"),
    ALLOW_IOCTL(KVM_ARM_PREFERRED_TARGET, "the host's kind of CPU"),
    ALLOW_IOCTL(KVM_ARM_VCPU_FINALIZE, "fixing SVE's vector lengths"),
    ALLOW_IOCTL(KVM_GET_REG_LIST, "the registers that a snapshot has to hold"),
    {0},
};

const struct seccomp_rule arch_build_rules[] = {
    {0},
};

const struct seccomp_rule arch_control_rules[] = {
    ALLOW(ppoll, "waiting for the daemon"),
    ALLOW_GET_AND_SET(ONE_REG, "save and reset: every register, and the counters"),
    ALLOW_GET_AND_SET(VCPU_EVENTS, "save and reset: a pending SError"),
    ALLOW_GET_AND_SET(MP_STATE, "save and reset: whether a vCPU is on"),
    ALLOW_GET_AND_SET(DEVICE_ATTR, "save and reset: the GIC"),
    ALLOW_IOCTL(KVM_ARM_VCPU_INIT, "reset: ends a timer's interrupt, and empties caches"),
    {0},
};

const struct seccomp_rule arch_vcpu_rules[] = {
    {0},
};
/* clang-format on */
