/* The first section of a snapshot's state: what kind of machine the rest belongs to. */
#pragma once

#include "vmm/vm.h"

MUST_CHECK struct error *shape_save(const struct vm_config *config, struct state_writer *writer);

/* Fills in the sizes of `config`, whose vCPUs and drives must be as many as the snapshot's. */
MUST_CHECK struct error *shape_load(const struct state_reader *reader, struct vm_config *config);
