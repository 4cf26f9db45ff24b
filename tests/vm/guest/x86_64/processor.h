/* What the workers need to know of an x86-64 processor. */
#pragma once

#include <stdint.h>

#define VECTOR_BYTES 32
#define IN_VECTOR_REGISTER "+x"

static inline uint64_t read_counter(void)
{
    return __builtin_ia32_rdtsc();
}
