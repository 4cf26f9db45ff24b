/* Loads Linux for its boot protocol (Documentation/arch/arm64/booting.rst). Needs no KVM. */
#pragma once

#include "vmm/arch/boot_files.h"

struct loaded_image {
    uint64_t entry;
    uint64_t initrd_start, initrd_end; /* equal if there is none */
};

/* Takes an Image, plain or in gzip, and puts the initrds after it. */
MUST_CHECK struct error *image_load(struct guest_memory *memory, const struct boot_files *files,
                                    struct loaded_image *loaded);
