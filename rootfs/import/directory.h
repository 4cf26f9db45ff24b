/* The blocks of an ext4 directory. One that needs several gets a hash index, as under Linux. */
#pragma once

#include <ext2fs/ext2fs.h>

#include "rootfs/import/tree.h"

/* No less than directory_format makes of these entries, which are `struct child *`. */
uint64_t directory_blocks_at_most(const struct buffer *entries);

/* Fills `blocks`, all but their checksums. Every node must have its inode number. */
MUST_CHECK struct error *directory_format(ext2_filsys system, const struct node *directory,
                                          struct buffer *blocks);
