#pragma once

#include "rootfs/import/tree.h"

/* Makes the empty file `fd` a file system that holds the tree. That uses the tree up. */
MUST_CHECK struct error *ext4_write(struct tree *tree, int fd);
