/*
 * The guest never learns a name's real address. It gets one of 198.18.0.0/15 that stands for the
 * name, so a packet to it says which name to dial. The address comes from a hash of the name: a
 * guest that has kept it finds it good at the gateway of a fork, if that has heard of the name.
 */
#pragma once

#include "gateway/protocol/allowlist.h"

/* Beyond this many, the name that was used longest ago is forgotten. */
#define STAND_INS_MAX 8192

/* All zeros is an empty table. Addresses are in host order. */
struct stand_ins {
    size_t count;
    uint64_t uses;
    struct {
        uint32_t address;
        uint64_t used;
    } index[STAND_INS_MAX];
    struct host_name names[STAND_INS_MAX];
};

bool is_stand_in(uint32_t address);

uint32_t stand_in_for(struct stand_ins *table, const struct host_name *name);

/* NULL if it stands for none. */
const struct host_name *stand_in_name(struct stand_ins *table, uint32_t address);
