/* A machine's past: the snapshot it descends from, and making the next. For the control thread. */
#pragma once

#include "vmm/vm.h"

/* Starts as zeros for a machine that was booted. */
struct lineage {
    struct layer_id head; /* what the dirty pages and the disk's top are relative to */
};

/* A snapshot's sealed layers, the oldest ancestor first. Borrowed. */
struct snapshot_layers {
    const int *memory;
    const int *disk;
    size_t depth;
};

/* Makes the machine that a snapshot describes, paused. Fills in the sizes of `config`. */
MUST_CHECK struct error *snapshot_restore(struct vm_config *config,
                                          const struct snapshot_layers *layers,
                                          struct lineage *lineage, struct vm **vm);

/* Descriptors are borrowed. */
struct snapshot_target {
    struct layer_id id;
    int memory;        /* an empty file */
    int disk;          /* the disk's present top, read-only */
    int next_disk_top; /* an empty file */
};

/* Saves a paused machine, and makes the snapshot its head. On failure nothing has changed. */
MUST_CHECK struct error *snapshot_save(struct vm *vm, const struct vm_config *config,
                                       struct lineage *lineage,
                                       const struct snapshot_target *target);
