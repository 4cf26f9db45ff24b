/*
 * One VM, as the daemon knows it. Requests hold references, so a VM that is destroyed under them
 * stays valid and answers with errors. Locks are taken in the order: a VM's `turn`, the fleet's,
 * the store's, a VM's `lock`.
 */
#pragma once

#include <stdatomic.h>
#include <sys/queue.h>

#include "api/daemon/hypervisor.h"
#include "api/daemon/layers.h"
#include "api/daemon/names.h"

#define VM_IDLE_CHANNELS_MAX 4

enum vm_state {
    VM_STARTING,
    VM_RUNNING,
    VM_PAUSED,
    VM_STOPPED,
    VM_FAILED,
};

struct vm {
    TAILQ_ENTRY(vm) link; /* under the fleet's lock */
    atomic_uint references;

    /* Fixed before the VM becomes visible. */
    struct fleet *fleet;
    struct id id;
    char *name; /* or NULL */
    int64_t created_ms;
    struct spec spec;
    json_t *attachments; /* "network" and "vsock", as they were requested */
    int directory_fd;
    struct hypervisor *hypervisor;
    int vsock_listener; /* or -1 */
    int wake_fd;        /* an eventfd that makes the watcher look again */
    pthread_t watcher;
    bool watched;

    /* Held through a start, a pause, a resume or a snapshot. */
    pthread_mutex_t turn;
    struct layer_name head;  /* the layer on which the machine stands, as the store has it */
    struct layer_name saved; /* the same, as the process has it: ahead if the store was full */

    pthread_mutex_t lock; /* for the rest; never held across a wait */
    pthread_cond_t changed;
    enum vm_state state;
    const char *reason; /* why it stopped or failed */
    char detail[256];
    bool visible; /* through the API: its start has succeeded */
    bool destroyed;
    bool awaits_agent; /* the agent's call to say that it is ready is still to come */
    unsigned pause_count;
    struct id snapshot; /* the one it last took or started from */
    json_t *labels;     /* replaced, never changed */
    int64_t expires_ms; /* or 0 */
    uint64_t next_call_id;
    int idle_channels[VM_IDLE_CHANNELS_MAX];
    size_t idle_count;
};

/* From its row in the store. It is starting, and has no directory and no process yet. */
MUST_CHECK struct error *vm_new(struct fleet *fleet, const json_t *row, struct vm **vm);
struct vm *vm_retain(struct vm *vm);
void vm_release(struct vm *vm);
DEFINE_AUTO(struct vm *, vm_release)

/* Its name, or else its id. */
const char *vm_title(const struct vm *vm);

MUST_CHECK struct error *vm_describe(struct vm *vm, json_t **description);

/* Fails if the VM has stopped, failed or been destroyed. */
MUST_CHECK struct error *vm_check_alive(struct vm *vm);

MUST_CHECK struct error *vm_set_paused(struct vm *vm, bool paused);

/* Applies the body of a PATCH. */
MUST_CHECK struct error *vm_change(struct vm *vm, const json_t *changes);

/* The file in the VM's directory that holds what the guest has written on top of `head`. */
struct layer_file vm_top_file(const char *head);
MUST_CHECK struct error *vm_create_top(struct vm *vm, const char *head, int *fd);

/* Brings `head` up to `saved`, which takes over the old top of the disk. Can be tried again. */
MUST_CHECK struct error *vm_advance_head(struct vm *vm);
