/* KVM's GICv3, without an ITS (Documentation/virt/kvm/devices/arm-vgic-v3.rst). */
#pragma once

#include "base/state.h"

struct gic {
    int fd;
    size_t vcpu_count;
};

/* Before the vCPUs exist, and then once they all do. */
MUST_CHECK struct error *gic_create(int vm_fd, size_t vcpu_count, struct gic *gic);
MUST_CHECK struct error *gic_start(const struct gic *gic);

/*
 * Whether a vCPU is in the midst of handling its timer. Once it has run, gic_load cannot end that:
 * KVM ties the timers' interrupts to the host's, and ignores what we write to their active bits.
 */
MUST_CHECK struct error *gic_timer_is_active(const struct gic *gic, size_t vcpu, bool *active);

MUST_CHECK struct error *gic_save(const struct gic *gic, struct state_writer *writer);
MUST_CHECK struct error *gic_load(const struct gic *gic, const struct state_reader *reader);
