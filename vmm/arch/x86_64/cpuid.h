/* The CPU that a guest sees. Needs no KVM: the host's abilities come in as a table. */
#pragma once

#include <linux/kvm.h>

#include "base/state.h"

#define CPUID_ENTRIES_MAX 256

/* A `struct kvm_cpuid2` with room for its entries. */
struct cpuid {
    uint32_t count;
    uint32_t padding;
    struct kvm_cpuid_entry2 entries[CPUID_ENTRIES_MAX];
};

/* Keeps of `host` what the allowlist has for `model`: "host", or "x86-64-v2" to "x86-64-v4". */
MUST_CHECK struct error *cpuid_choose(const struct cpuid *host, const char *model,
                                      struct cpuid *guest);

/* Whether this host can be the CPU that a snapshot was made on. The error names what it lacks. */
MUST_CHECK struct error *cpuid_check(const struct cpuid *host, const struct cpuid *guest);

/* Makes it one of `count` cores in a single package. */
void cpuid_set_topology(struct cpuid *guest, uint32_t index, uint32_t count);

unsigned cpuid_physical_address_bits(const struct cpuid *guest);
bool cpuid_has_arch_capabilities(const struct cpuid *guest);

/* The bits that XCR0 may have; none without XSAVE. */
uint32_t cpuid_xsave_kinds(const struct cpuid *guest);

MUST_CHECK struct error *cpuid_save(const struct cpuid *guest, struct state_writer *writer);
MUST_CHECK struct error *cpuid_load(struct cpuid *guest, const struct state_reader *reader);
