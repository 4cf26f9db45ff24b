/* Drivers for a kernel that has them as modules, from the initrd that came with it. */
#pragma once

#include "base/error.h"

/* Gives the file at `path` to the kernel. Returns 0 or an errno. */
typedef int module_loader(const char *path, void *context);

int module_load_into_kernel(const char *path, void *context);

/*
 * Finds modules anywhere below `root`, and loads those of the machine's devices and of ext4, each
 * after the ones that it needs. One that is missing is taken to be built in.
 */
void modules_load(const char *root, module_loader *load, void *context);
