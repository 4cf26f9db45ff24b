/* The seccomp filters of cloche-vm, which the build compiles from policies.c. */
#pragma once

#include "base/confine.h"

/* For the whole process from its start. It allows what preparing a machine takes. */
extern const struct sock_fprog filter_setup;

/* For the control thread, before it reads a kernel or a snapshot. */
extern const struct sock_fprog filter_build;

/* Each thread adds its own before the guest's first instruction. */
extern const struct sock_fprog filter_control, filter_io, filter_vcpu;
