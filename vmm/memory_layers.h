/* Between guest memory and layer files. Needs no KVM. Nothing else may touch the memory meanwhile.
 */
#pragma once

#include "base/guest_memory.h"
#include "base/layer_map.h"

/* Each mapping can cost two of the 65,530 that Linux allows a process by default. */
#define MEMORY_MAPPINGS_MAX 8192

/*
 * Fills untouched memory from the layers `fds`, which `map` describes. The largest pieces, up to
 * `mapping_budget` of them, are mapped privately and read only on demand; the rest is read now.
 */
MUST_CHECK struct error *memory_layers_map(struct guest_memory *memory, const struct layer_map *map,
                                           const int *fds, size_t mapping_budget);

/* Writes the `pages` of memory that hold data to `fd`, and lists them all in `index`. */
MUST_CHECK struct error *memory_layers_write(const struct guest_memory *memory,
                                             const struct bitmap *pages, int fd,
                                             struct layer_index *index);
