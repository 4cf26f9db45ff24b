/* The emulated host's one disk: ext4 in a sparse file, as large as the file system around it. */
#pragma once

#include "base/error.h"

/* A nameless disk in `directory`, without a journal. It is gone when its last user is. */
MUST_CHECK struct error *disk_open_scratch(const char *directory, int *disk);

/* The disk kept in `directory`, made on first use. Waits until no earlier QEMU has it. */
MUST_CHECK struct error *disk_open_persistent(const char *directory, int *disk);
