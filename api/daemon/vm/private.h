/* For the files of vm/ alone: the members of a VM, grouped by the lock that protects them. */
#pragma once

#include "api/daemon/model/shares.h"
#include "api/daemon/process/gateway.h"
#include "api/daemon/vm/authorities.h"
#include "api/daemon/vm/context.h"
#include "api/daemon/vm/hold.h"
#include "base/io.h"

#define VM_IDLE_CONNECTIONS_MAX 4

struct vm_calls {
    bool awaits_agent; /* a booting guest's agent has yet to say that it is ready */
    bool has_identity; /* the guest has been told who it is: see identity.h */
    bool refused;      /* for good, as the daemon is ending */
    bool are_put_off;  /* new ones are to wait for the operation lock */
    unsigned secrets_version, secrets_version_told; /* the first rises when its secrets change */
    unsigned pause_count;                           /* of pauses and resumes */
    unsigned epoch;         /* counts the times that its calls were cut off... */
    const char *cut_off;    /* ...and this is the error code for the last */
    uint64_t agent_version; /* as the guest last said */
    uint64_t next_process_id;
    LIST_HEAD(, agent_call) open;
    int idle[VM_IDLE_CONNECTIONS_MAX];
    size_t idle_count;
};

/* See idle.h. The sample belongs to whoever has claimed the check. */
struct vm_idleness {
    uint64_t active_us; /* when it was last known to be in use */
    uint64_t due_us;    /* of the next check */
    bool is_claimed;
    struct idle_sample {
        uint64_t taken_us;
        pid_t pid;
        int64_t processor_ns;
        uint64_t traffic; /* changes with each frame */
    } sample;
};

struct vm {
    atomic_uint references;
    const struct vm_context *context;

    pthread_mutex_t operation_lock;

    pthread_t watcher;
    unsigned saves_since_rebase;
    bool stored_as_suspended, due_to_run; /* as in its row */
    bool met_damage;                      /* its process has a damaged file open */
    bool has_watcher;

    /* See disk.h. The flags are read without it. */
    pthread_mutex_t disk_lock;
    atomic_bool has_disk_map; /* for the top on its head */
    atomic_bool is_durable, ignores_flushes;

    bool network_frozen; /* under the network lock */
    pthread_mutex_t network_lock;

    /*
     * The field lock, for all that follows. It is never held across a wait. A member that is marked
     * with another lock is written under both, so either is enough to read it.
     */
    pthread_mutex_t lock;
    pthread_cond_t changed;

    /*
     * `ref`, `created_ms`, `ephemeral` and `vsock_path` never change. `head`, `origin`, `snapshot`,
     * `limits` and the machine in `spec`: operation lock. `policy.network` and
     * `policy.network_imposed`: network lock. While the VM runs, `head` changes under the disk lock
     * too.
     */
    struct vm_record record;
    struct layer_name saved; /* as `head`. The process's head: ahead if the store was full */

    /* Only state.c writes these seven. */
    enum vm_state state;
    struct vm_status status;
    struct vm_end end; /* of its present process */
    unsigned holds;    /* bits of enum hold */
    bool is_in_transit;
    bool has_expired;  /* that is why it is being removed */
    int64_t rested_ms; /* when its expiry stopped or suspended it, until it runs again */
    enum suspend_reason suspend_reason;

    struct hypervisor *hypervisor; /* operation lock. NULL while suspended */
    struct gateway *gateway;       /* network lock. NULL until the guest sends a frame */
    char network_error[256];       /* network lock */
    struct guest_trust trust;      /* network lock */
    struct buffer earlier_console; /* of the processes that it has had before */
    bool needs_rebase;
    struct vm_calls calls;
    struct vm_idleness idleness;
};

static inline struct store *vm_store(const struct vm *vm)
{
    return vm->context->store;
}

static inline uint64_t vm_disk_reserve(const struct vm *vm)
{
    return reserve_for(vm->record.ref.owner.text, vm->context->settings->disk_reserve_bytes);
}

static inline const char *vm_id(const struct vm *vm)
{
    return vm->record.ref.id.text;
}

/* For these three the caller holds the field lock. */
static inline bool vm_has_current_identity(const struct vm *vm)
{
    return vm->calls.has_identity && vm->calls.secrets_version == vm->calls.secrets_version_told;
}

/* For a VM that is held. */
static inline const char *vm_held_reason(const struct vm *vm)
{
    return vm->holds & HELD_FOR_ROOM ? "no_space" : "store_unreachable";
}

static inline void vm_close_idle_connections(struct vm *vm)
{
    while (vm->calls.idle_count)
        close(vm->calls.idle[--vm->calls.idle_count]);
}

static inline void vm_restart_idle_time(struct vm *vm)
{
    if (!vm->record.lifetime.idle_s)
        return;
    vm->idleness.active_us = vm->idleness.due_us = monotonic_us();
    vm->context->check_idle_soon(vm->context);
}

/* It is random, since the guest may know ids from before a restore, a reset or an adoption. */
static inline uint64_t first_process_id(void)
{
    return (uint64_t)arc4random() << 32 | 1;
}
