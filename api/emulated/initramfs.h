#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* A nameless file with the emulated host's initramfs: its kernel modules, init and the plan. */
MUST_CHECK struct error *initramfs_create(const char *assets, const struct buffer *plan,
                                          int *initramfs);
