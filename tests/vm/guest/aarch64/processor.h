/* What the workers need to know of an arm64 processor. */
#pragma once

#include <stdint.h>

#define VECTOR_BYTES 16
#define IN_VECTOR_REGISTER "+w"

static inline uint64_t read_counter(void)
{
    uint64_t count;
    __asm__ volatile("isb; mrs %0, cntvct_el0" : "=r"(count));
    return count;
}
