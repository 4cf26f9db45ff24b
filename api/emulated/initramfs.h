#pragma once

#include "api/emulated/bytes.h"

/* A nameless file with the emulated host's initramfs: its kernel modules, init and the plan. */
MUST_CHECK struct error *initramfs_create(const char *assets, const struct bytes *plan,
                                          int *initramfs);
