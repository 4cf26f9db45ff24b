/*
 * A guest that drives one virtio device as the input says. It submits requests, pauses, saves,
 * loads and resets. If the input asks, it also turns hostile: it writes any register, scribbles on
 * the rings and damages saved state.
 *
 * Whatever it does, each page that the device changes must be marked, a paused device must change
 * none, and the device's own state must load. While the guest is honest, the device must also keep
 * running, write only where it was asked to, hand each chain back once, and interrupt.
 */
#pragma once

#include "base/rate.h"
#include "devices/virtio/mmio.h"
#include "tests/fuzz/fuzz.h"

/* RAM is two regions. The rings and the buffers of guest_submit are in the low one. */
#define GUEST_LOW_BYTES (512 * KIB)
#define GUEST_HIGH_ADDRESS (4 * GIB)

#define GUEST_PARTS_MAX 8

struct guest_part {
    uint64_t address;
    size_t size;
    bool writable;
};

struct guest_request {
    struct guest_part parts[GUEST_PARTS_MAX];
    size_t part_count;
    uint64_t tag; /* the target's */
};

/* Only `create` and `act` are required. */
struct guest_target {
    /* Makes what outlasts a device, and ends it. */
    void (*begin)(struct span *input);
    void (*end)(void);

    /* Called again for each restore into a new process. */
    struct virtio_device *(*create)(void);

    /* One step of the target's own: a request, or something on the host's side. */
    void (*act)(struct span *input);

    /* A request has come back to an honest guest, with the whole of its writable buffers. */
    void (*completed)(unsigned queue, const struct guest_request *request, struct span writable,
                      size_t written);

    /* A bit for each queue whose requests the device completes unaided. */
    unsigned prompt_queues;

    /* Of a device whose rate can be limited. */
    void (*set_rate)(struct virtio_device *device, struct rate rate);
};

void guest_set_up(const struct guest_target *device_target, size_t high_bytes);
void guest_run(struct span input);

struct loop *guest_loop(void);

bool guest_is_honest(void);

/* For a target that is about to break a rule. False if this input is to stay honest. */
bool guest_turn_hostile(void);

/* Offers a request in buffers that the input cuts up. False if there is no room for it. */
bool guest_submit(struct span *input, unsigned queue, struct span readable, size_t writable_size,
                  uint64_t tag);
bool guest_submit_parts(unsigned queue, const struct guest_request *request);

void guest_store(uint64_t address, const void *data, size_t size);
void guest_access_register(struct span *input);

/* Turns the loop a few times, and takes what has come back. */
void guest_turn(void);

/* Resumes at no limit of rate, and waits for what an honest guest has in the prompt queues. */
void guest_drain(void);
void guest_pause(void);
