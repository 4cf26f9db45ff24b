/* For work in the background that would otherwise take a processor from a request. */
#pragma once

#include <stdatomic.h>

/* Returns once a processor is idle or `*stopping` is set, and on a busy host after a second. */
void leisure_await(const atomic_bool *stopping);
