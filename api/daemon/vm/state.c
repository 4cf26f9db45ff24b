#include "api/daemon/vm/state.h"

#include <errno.h>

#include "api/daemon/vm/private.h"
#include "base/text.h"
#include "base/thread.h"

#define TO(state) (1U << (state))
#define TO_LIVE (TO(VM_RUNNING) | TO(VM_PAUSED))
#define TO_ENDED (TO(VM_STOPPED) | TO(VM_FAILED))
#define TO_GUEST_END (TO_ENDED | TO(VM_BOOTING))
#define TO_OPERATION (TO(VM_SUSPENDING) | TO(VM_RESETTING) | TO(VM_STOPPING))

/* Besides these, every state leads to VM_REMOVING, which leads nowhere. */
static const struct {
    unsigned next;
    bool takes_room;
} states[VM_STATE_COUNT] = {
    [VM_STARTING] = {TO_LIVE | TO(VM_SUSPENDED) | TO_ENDED, true},
    [VM_ADOPTING] = {TO_LIVE | TO(VM_SUSPENDED) | TO_ENDED, true},
    [VM_RUNNING] = {TO(VM_PAUSED) | TO_OPERATION | TO_GUEST_END, true},
    [VM_PAUSED] = {TO(VM_RUNNING) | TO_OPERATION | TO_GUEST_END, true},
    [VM_SUSPENDING] = {TO(VM_SUSPENDED) | TO_LIVE | TO_GUEST_END, true},
    [VM_SUSPENDED] = {TO(VM_RESUMING) | TO(VM_STOPPING)},
    [VM_RESUMING] = {TO_LIVE | TO(VM_SUSPENDED) | TO_GUEST_END, true},
    [VM_RESETTING] = {TO_LIVE | TO(VM_RESUMING) | TO_GUEST_END, true},
    [VM_STOPPING] = {TO_LIVE | TO(VM_SUSPENDED) | TO_GUEST_END, true},
    /* These three become suspended by a reset. */
    [VM_BOOTING] = {TO(VM_RUNNING) | TO(VM_STOPPING) | TO(VM_SUSPENDED) | TO_ENDED, true},
    [VM_STOPPED] = {TO(VM_BOOTING) | TO(VM_SUSPENDED)},
    [VM_FAILED] = {TO(VM_BOOTING) | TO(VM_SUSPENDED)},
    [VM_REMOVING] = {0},
};

/* What is published when clients begin to see a state. */
static const enum event_type state_events[] = {
    [VM_RUNNING] = EVENT_VM_RESUMED,     [VM_PAUSED] = EVENT_VM_PAUSED,
    [VM_SUSPENDED] = EVENT_VM_SUSPENDED, [VM_STOPPED] = EVENT_VM_STOPPED,
    [VM_FAILED] = EVENT_VM_FAILED,
};

static bool is_live(enum vm_state state)
{
    return TO(state) & TO_LIVE;
}

static bool is_visible(enum vm_state state)
{
    return TO(state) & (TO_LIVE | TO_ENDED | TO(VM_SUSPENDED));
}

static void publish(struct vm *vm, enum event_type type, const char *reason)
{
    bus_publish(vm->context->bus, &(struct event){type, .vm = &vm->record.ref, .reason = reason});
}

static void show_state(struct vm *vm, enum vm_state from)
{
    enum vm_state shown_before = vm->status.state;
    vm->status = (struct vm_status){vm->state};
    if (is_live(vm->state) && vm->hypervisor)
        vm->status.hypervisor = jail_describe(hypervisor_jail(vm->hypervisor));
    if (TO(vm->state) & TO_ENDED) {
        vm->status.reason = vm->end.reason;
        memcpy(vm->status.detail, vm->end.detail, sizeof vm->status.detail);
    }

    if (vm->state == VM_SUSPENDED)
        vm->status.reason = suspend_reason_name(vm->suspend_reason);
    else
        vm->suspend_reason = SUSPEND_REQUESTED;
    if (vm->state == VM_RUNNING)
        vm_restart_idle_time(vm);
    if (from == VM_STARTING && vm->is_in_transit) {
        publish(vm, EVENT_VM_ARRIVED, NULL);
    } else if (from == VM_STARTING) {
        publish(vm, EVENT_VM_CREATED, NULL);
        shown_before = VM_RUNNING;
    }
    if (from == VM_BOOTING && vm->state == VM_RUNNING)
        publish(vm, is_live(shown_before) ? EVENT_VM_REBOOTED : EVENT_VM_STARTED, NULL);
    else if (shown_before != VM_STARTING && (vm->state != shown_before || from == VM_BOOTING))
        publish(vm, state_events[vm->state], vm->status.reason);
}

/*
 * The one place that writes a VM's state. The caller holds the field lock, so events are in the
 * order of the changes. False if the table does not allow the change.
 */
static bool change_state(struct vm *vm, enum vm_state next)
{
    enum vm_state from = vm->state;
    if (is_live(next) && vm->end.reason)
        next = vm->end.state;
    if (from == VM_REMOVING)
        return false;
    if (next == from)
        return true;
    if (next != VM_REMOVING && !(states[from].next & TO(next)))
        return false;
    vm->state = next;
    if (is_live(next))
        vm->rested_ms = 0;
    if (is_visible(next))
        show_state(vm, from);
    pthread_cond_broadcast(&vm->changed);
    return true;
}

void vm_show_before_adoption(struct vm *vm)
{
    HOLD(&vm->lock);
    if (vm->state == VM_ADOPTING)
        vm->status.state = VM_RUNNING;
}

enum vm_state vm_state_of(struct vm *vm)
{
    HOLD(&vm->lock);
    return vm->state;
}

enum vm_state vm_visible_state(struct vm *vm)
{
    HOLD(&vm->lock);
    return vm->status.state;
}

bool vm_has_ended(struct vm *vm)
{
    return TO(vm_state_of(vm)) & TO_ENDED;
}

bool vm_is_listed(struct vm *vm)
{
    HOLD(&vm->lock);
    return vm->status.state != VM_STARTING && vm->state != VM_REMOVING;
}

bool vm_state_takes_room(enum vm_state state)
{
    return states[state].takes_room;
}

static struct error *check_exists(const struct vm *vm)
{
    if (vm->is_in_transit)
        return error_input("vm_moving",
                           "the VM \"%s\" is being moved, and waits until the store says which "
                           "host has it",
                           vm_title(vm));
    if (vm->state != VM_REMOVING)
        return NULL;
    if (vm->has_expired)
        return error_input("vm_not_found", "the VM \"%s\" has just expired", vm_title(vm));
    /* No client can delete a VM that is not listed yet. */
    return vm->status.state == VM_STARTING
               ? error_input("shutting_down", "the daemon is shutting down")
               : vm_ref_deleted_error(&vm->record.ref);
}

void vm_note_rest_by_expiry(struct vm *vm)
{
    HOLD(&vm->lock);
    vm->rested_ms = unix_now_ms();
}

static struct error *add_expiry(const struct vm *vm, struct error *refusal)
{
    return vm->rested_ms ? error_expired(refusal, vm->rested_ms) : refusal;
}

struct error *vm_until_resumed_error(struct vm *vm)
{
    HOLD(&vm->lock);
    return add_expiry(vm, error_input("vm_paused", "the VM \"%s\" is suspended until it is resumed",
                                      vm_title(vm)));
}

static struct error *check_alive(const struct vm *vm)
{
    TRY(check_exists(vm));
    if (!vm->end.reason)
        return NULL;
    if (vm->end.state == VM_BOOTING)
        return error_input("vm_rebooted", "the VM \"%s\" is rebooting", vm_title(vm));
    if (vm->end.state == VM_STOPPED)
        return add_expiry(vm, error_input("vm_not_running", "the VM \"%s\" has stopped (%s)",
                                          vm_title(vm), vm->end.reason));
    return error_new(ERROR_GUEST, 0, "vm_died", "the VM \"%s\" has failed (%s)", vm_title(vm),
                     vm->end.reason);
}

struct error *vm_check_exists(struct vm *vm)
{
    HOLD(&vm->lock);
    return check_exists(vm);
}

struct error *vm_check_alive(struct vm *vm)
{
    HOLD(&vm->lock);
    return check_alive(vm);
}

struct error *vm_set_state(struct vm *vm, enum vm_state next)
{
    HOLD(&vm->lock);
    if (change_state(vm, next) && vm->state == next)
        return NULL;
    TRY(check_alive(vm));
    return error_host(0, "a VM cannot go from %s to %s", vm_state_name(vm->state),
                      vm_state_name(next));
}

void vm_try_set_state(struct vm *vm, enum vm_state next)
{
    HOLD(&vm->lock);
    change_state(vm, next);
}

bool vm_begin_suspend_if(struct vm *vm, bool (*test)(const struct vm *vm))
{
    HOLD(&vm->lock);
    return vm->state == VM_RUNNING && test(vm) && change_state(vm, VM_SUSPENDING);
}

enum suspend_reason vm_suspend_reason(struct vm *vm)
{
    HOLD(&vm->lock);
    return vm->suspend_reason;
}

void vm_set_suspend_reason(struct vm *vm, enum suspend_reason reason)
{
    HOLD(&vm->lock);
    bool is_news = vm->state == VM_SUSPENDED && vm->suspend_reason != reason;
    vm->suspend_reason = reason;
    if (!is_news)
        return;
    vm->status.reason = suspend_reason_name(reason);
    publish(vm, EVENT_VM_SUSPENDED, vm->status.reason);
}

struct error *vm_finish_start(struct vm *vm, int64_t expires_ms)
{
    HOLD(&vm->lock);
    vm->record.expires_ms = expires_ms;
    change_state(vm, VM_RUNNING);
    return check_exists(vm);
}

struct error *vm_begin_removal(struct vm *vm, const char *reason)
{
    HOLD(&vm->lock);
    bool was_known = vm->state != VM_STARTING;
    if (!change_state(vm, VM_REMOVING))
        return vm_ref_deleted_error(&vm->record.ref);
    vm->has_expired = text_equal(reason ?: "", "expired");
    if (was_known)
        publish(vm, EVENT_VM_DELETED, reason);
    return NULL;
}

void vm_set_in_transit(struct vm *vm, bool is_in_transit)
{
    HOLD(&vm->lock);
    vm->is_in_transit = is_in_transit;
}

bool vm_is_in_transit(struct vm *vm)
{
    HOLD(&vm->lock);
    return vm->is_in_transit;
}

void vm_give_up(struct vm *vm)
{
    HOLD(&vm->lock);
    vm->is_in_transit = false;
    if (change_state(vm, VM_REMOVING) && vm->status.state != VM_STARTING)
        publish(vm, EVENT_VM_LEFT, NULL);
}

void vm_finish_arrival(struct vm *vm, enum vm_state state, bool is_in_transit)
{
    HOLD(&vm->lock);
    vm->is_in_transit = true; /* which tells it from one that is new */
    change_state(vm, state);
    vm->is_in_transit = is_in_transit;
}

bool vm_begin_removal_if_awake(struct vm *vm)
{
    HOLD(&vm->lock);
    if (TO(vm->state) & (TO(VM_SUSPENDED) | TO_ENDED) || !change_state(vm, VM_REMOVING))
        return false;
    publish(vm, EVENT_VM_DELETED, NULL);
    return true;
}

struct error *vm_publish_event(struct vm *vm, enum event_type type, const char *reason)
{
    HOLD(&vm->lock);
    TRY(check_exists(vm));
    publish(vm, type, reason);
    return NULL;
}

struct error *vm_sync_if_durable(struct vm *vm)
{
    enum vm_state state = vm_state_of(vm);
    return vm->is_durable || state == VM_SUSPENDING || state == VM_SUSPENDED || state == VM_RESUMING
               ? store_sync(vm_store(vm))
               : NULL;
}

bool vm_may_reboot(struct vm *vm)
{
    enum vm_state state = vm_state_of(vm);
    return states[state].next & TO(VM_BOOTING);
}

void vm_note_process_end(struct vm *vm, const struct hypervisor *hypervisor,
                         const struct vm_end *end)
{
    HOLD(&vm->lock);
    if (vm->hypervisor != hypervisor)
        return;
    vm->end = *end;
    vm_close_idle_connections(vm);
    /* In a passing state, it is for the operation under way to say what becomes of the VM. */
    if (is_live(vm->state))
        change_state(vm, end->state);
    pthread_cond_broadcast(&vm->changed);
}

void vm_set_end(struct vm *vm, const struct vm_end *end)
{
    HOLD(&vm->lock);
    vm->end = *end;
    change_state(vm, end->state);
}

void vm_forget_process_end(struct vm *vm)
{
    HOLD(&vm->lock);
    vm->end = (struct vm_end){0};
    vm->holds = 0;
}

void vm_note_held(struct vm *vm, enum hold hold, bool is_held)
{
    HOLD(&vm->lock);
    unsigned holds = is_held ? vm->holds | hold : vm->holds & ~hold;
    if (vm->holds == holds)
        return;
    vm->holds = holds;
    vm->calls.pause_count++;
    if (vm->status.state != VM_STARTING && vm->state != VM_REMOVING)
        publish(vm, holds ? EVENT_VM_HELD : EVENT_VM_RELEASED, holds ? vm_held_reason(vm) : NULL);
    pthread_cond_broadcast(&vm->changed);
}

struct error *vm_held_error(const struct vm *vm)
{
    if (!(vm->holds & HELD_FOR_ROOM))
        return error_new(ERROR_HOST, 0, "store_unreachable",
                         "the guest of \"%s\" waits for a part of its disk from the store; the "
                         "daemon's log says why",
                         vm_title(vm));
    return error_new(ERROR_HOST, ENOSPC, NULL,
                     "the guest of \"%s\" waits for room on the host's disk; see `cloche df`",
                     vm_title(vm));
}
