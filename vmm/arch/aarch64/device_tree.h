/* Describes the machine to its kernel (Documentation/devicetree/bindings). Needs no KVM. */
#pragma once

#include "vmm/arch/aarch64/image.h"

struct described_machine {
    size_t vcpu_count;
    size_t place_count;
    const char *cmdline;
    struct loaded_image image;
};

/* Writes it at DEVICE_TREE_ADDRESS. */
MUST_CHECK struct error *device_tree_write(struct guest_memory *memory,
                                           const struct described_machine *machine);
