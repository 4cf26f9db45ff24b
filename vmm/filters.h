/* The seccomp filters of cloche-vm, which the build compiles from policies.c. */
#pragma once

#include "base/confine.h"

/* For the whole process from its start. It allows what building a machine takes. */
extern const struct sock_fprog filter_setup;

/* Each thread adds its own before the guest's first instruction. */
extern const struct sock_fprog filter_control, filter_io, filter_vcpu;
