/* The architecture's part of cloche-vm's seccomp policies. */
#pragma once

#include "base/seccomp_policy.h"

extern const struct seccomp_rule arch_build_rules[], arch_control_rules[], arch_vcpu_rules[];
