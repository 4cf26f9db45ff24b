/* The files that `cloche` needs besides itself. */
#pragma once

#include "base/error.h"

#define ASSET_HYPERVISOR "vmm/cloche-vm"
#define ASSET_GATEWAY "gateway/cloche-gateway"
#define ASSET_KERNEL "share/vmlinux"
#define ASSET_INITRAMFS "rootfs/initramfs.cpio"
#define ASSET_IMAGES "share/images"

/* Where they are: $CLOCHE_ASSETS, or else the directory of this program. The caller frees it. */
MUST_CHECK struct error *assets_find(char **directory);

MUST_CHECK struct error *assets_open(const char *directory, const char *name, int *fd);
