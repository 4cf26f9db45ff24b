/* The allowlist: every CPUID feature bit that a guest may see. */
#pragma once

#include "base/util.h"

/* In the order of `struct kvm_cpuid_entry2`. */
enum cpuid_register {
    EAX,
    EBX,
    ECX,
    EDX
};

/* The x86-64 psABI's levels, and "whatever the host has". */
enum cpu_level {
    LEVEL_V1 = 1,
    LEVEL_V2,
    LEVEL_V3,
    LEVEL_V4,
    LEVEL_HOST
};

struct cpu_feature {
    const char *name; /* as in /proc/cpuinfo; NULL for a bit that is never offered */
    uint8_t level;    /* the first model that offers it, where the host can */
    bool required;    /* the level is defined by it, so a host without it cannot offer the level */
};

struct cpu_feature_word {
    uint32_t leaf, subleaf;
    enum cpuid_register reg;
    struct cpu_feature bits[32];
};

extern const struct cpu_feature_word cpu_feature_words[];
extern const size_t cpu_feature_word_count;
