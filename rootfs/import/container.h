#pragma once

#include "rootfs/import/tree.h"

/* Lays the layers of the image in `archive` over `root`, and adds its settings to `config`. */
MUST_CHECK struct error *container_unpack(struct tree *archive, struct tree *root, json_t *config);
