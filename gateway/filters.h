/* The seccomp filters of the gateway's two processes, which the build compiles from policies.c. */
#pragma once

#include "base/confine.h"

extern const struct sock_fprog filter_stack, filter_dialler;
