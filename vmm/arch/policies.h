/* What an architecture adds to the policies of vmm/policies.c. */
#pragma once

#include "base/seccomp_policy.h"

#define ALLOW_GET_AND_SET(name, reason)                                                            \
    ALLOW_IOCTL(KVM_GET_##name, reason), ALLOW_IOCTL(KVM_SET_##name, reason)

extern const struct seccomp_rule arch_setup_rules[], arch_build_rules[], arch_control_rules[],
    arch_vcpu_rules[];
