/*
 * A snapshot's memory layers, open, and making guest memory equal to them. Needs no KVM. Nothing
 * else may touch the memory meanwhile.
 */
#pragma once

#include <sys/types.h>

#include "base/guest_memory.h"
#include "base/layer_map.h"

/* Each mapping can cost two of the 65,530 that Linux allows a process by default. */
#define MEMORY_MAPPINGS_MAX 8192

struct chain_file {
    int fd; /* -1 if the map has no data from it */
    dev_t device;
    ino_t inode;
};

/* Starts as zeros, which is a memory of zeros. A piece's source is its index in `files`. */
struct memory_chain {
    struct layer_map map;
    struct chain_file *files;
    size_t depth;
};

void memory_chain_clear(struct memory_chain *chain);
#define AUTO_MEMORY_CHAIN __attribute__((cleanup(memory_chain_clear)))

/* Descriptors are borrowed. Both fill an empty chain: from sealed layers, or from `below` and a new
 * one. */
MUST_CHECK struct error *memory_chain_open(struct memory_chain *chain, const int *fds, size_t depth,
                                           const struct layer_info *whole);
MUST_CHECK struct error *memory_chain_extend(struct memory_chain *chain,
                                             const struct memory_chain *below,
                                             const struct layer_index *index, int fd);

/*
 * Fills untouched memory. The largest pieces, up to `budget` of them, are mapped privately and read
 * only on demand; the rest is read now.
 */
MUST_CHECK struct error *memory_chain_map(const struct memory_chain *chain,
                                          struct guest_memory *memory, size_t budget);

/*
 * Makes a memory that is `from` with its changes equal to `chain`, and forgets the changes. Touches
 * only what differs. `*remappings` counts, across calls, how far that has split up the mappings.
 */
MUST_CHECK struct error *memory_chain_rewind(const struct memory_chain *chain,
                                             const struct memory_chain *from,
                                             struct guest_memory *memory, size_t *remappings);

/* Reads all of the memory. A difference is the error "reset_mismatch". */
MUST_CHECK struct error *memory_chain_check(const struct memory_chain *chain,
                                            const struct guest_memory *memory);
