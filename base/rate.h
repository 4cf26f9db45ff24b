/* A limit on I/O. Part of the control protocol. */
#pragma once

#include <stdint.h>

/* Zero is no limit. */
struct rate {
    uint64_t bytes_per_s;
    uint64_t operations_per_s;
};
