/* From the initramfs to a root file system that looks as programs expect of a container. */
#pragma once

#include "rootfs/agent/identity.h"

/* `*cgroup_fd` is the control group below which commands run. */
MUST_CHECK struct error *boot(struct identity_files *files, int *cgroup_fd);

/* Covers a file in /etc with one in memory, which a full disk cannot keep from being updated. */
MUST_CHECK struct error *boot_cover(const char *name, const char *content, int *fd);
