/* A VM's state. Every change goes through the table in state.c, and publishes its event there. */
#pragma once

#include "api/daemon/vm/hold.h"
#include "api/daemon/vm/vm.h"

enum vm_state vm_state_of(struct vm *vm);

/* What a client sees, which in a passing state is the state before it. */
enum vm_state vm_visible_state(struct vm *vm);

/* SUSPEND_REQUESTED also while it is not suspended. */
enum suspend_reason vm_suspend_reason(struct vm *vm);

/* Whether it has stopped or failed. */
bool vm_has_ended(struct vm *vm);

/* Whether clients can find it: it has started, and is not being removed. */
bool vm_is_listed(struct vm *vm);

/* Whether a VM in that state counts against --max-vms and --max-memory-mib. */
bool vm_state_takes_room(enum vm_state state);

/* The first fails once the VM is being removed, the second also once it has ended. */
MUST_CHECK struct error *vm_check_exists(struct vm *vm);
MUST_CHECK struct error *vm_check_alive(struct vm *vm);

/* Its expiry is about to stop or suspend it. Until it runs again, refusals say so. */
void vm_note_rest_by_expiry(struct vm *vm);

/* The refusal of a call to a VM that is suspended until it is resumed. */
MUST_CHECK struct error *vm_until_resumed_error(struct vm *vm);

/*
 * For the holder of the operation lock. It fails if the VM has ended or has been deleted meanwhile,
 * which can happen at any moment. A VM that is to run or be paused, but whose process has ended,
 * becomes stopped or failed instead.
 */
MUST_CHECK struct error *vm_set_state(struct vm *vm, enum vm_state next);

/* The same without the error, for an operation that has its own outcome to report. */
void vm_try_set_state(struct vm *vm, enum vm_state next);

/* Lists a VM that has started. Fails only if it is being removed. */
MUST_CHECK struct error *vm_finish_start(struct vm *vm, int64_t expires_ms);

/* From any thread. Fails if it is being removed already. `reason` is NULL if a client has asked. */
MUST_CHECK struct error *vm_begin_removal(struct vm *vm, const char *reason);

/* The same for a listed VM unless it is suspended or has ended. Returns whether it has begun. */
bool vm_begin_removal_if_awake(struct vm *vm);

/*
 * A VM is in transit while another host may have it too, and it is not settled whose it is. Nothing
 * can run, change or delete it then: vm_check_exists fails with "vm_moving".
 */
void vm_set_in_transit(struct vm *vm, bool is_in_transit);
bool vm_is_in_transit(struct vm *vm);

/* Begins the removal of one that has turned out to be the other host's. */
void vm_give_up(struct vm *vm);

/* Lists one that has come from another host, in that state, and still in transit if it says so. */
void vm_finish_arrival(struct vm *vm, enum vm_state state, bool is_in_transit);

/* The rest is for vm/. */

/* From running. `test` is called with the field lock held, so no call can be opened in between. */
bool vm_begin_suspend_if(struct vm *vm, bool (*test)(const struct vm *vm));

/* For a VM that is suspended, or about to be. */
void vm_set_suspend_reason(struct vm *vm, enum suspend_reason reason);

/* Publishes an event that is no change of state. Fails if the VM is being removed. */
MUST_CHECK struct error *vm_publish_event(struct vm *vm, enum event_type type, const char *reason);

/*
 * After a change of policy. A VM that outlives a crash of the host must not come back without it.
 */
MUST_CHECK struct error *vm_sync_if_durable(struct vm *vm);

/* False while the VM is starting or booting: a guest that reboots then has failed to. */
bool vm_may_reboot(struct vm *vm);

/* For the watcher. Ignored unless `hypervisor` is still the VM's process. */
void vm_note_process_end(struct vm *vm, const struct hypervisor *hypervisor,
                         const struct vm_end *end);

/* For an operation that has left the VM without a process. */
void vm_set_end(struct vm *vm, const struct vm_end *end);

void vm_note_held(struct vm *vm, enum hold hold, bool is_held);

/* For a VM that is held. */
MUST_CHECK struct error *vm_held_error(const struct vm *vm) __attribute__((returns_nonnull));

/* Once the process has been dropped. */
void vm_forget_process_end(struct vm *vm);

/* Lists a VM as running while its adoption is still under way. */
void vm_show_before_adoption(struct vm *vm);
