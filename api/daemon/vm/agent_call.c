#include "api/daemon/vm/agent_call.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>

#include "api/daemon/model/error_codes.h"
#include "api/daemon/vm/private.h"
#include "api/daemon/vm/state.h"
#include "base/io.h"
#include "base/text.h"
#include "base/thread.h"

/*
 * A dying VM's connections close before the watcher can tell why: the guest has yet to finish its
 * shutdown, and its process to give back its memory. A sound agent hangs up for no other reason.
 */
#define END_NOTICE_TIMEOUT_US 10000000

/* How often an operation of the daemon, which holds a lock, looks whether the guest is held. */
#define HELD_CHECK_MS 1000

static const char *past_participle(const char *code)
{
    if (text_equal(code, "vm_not_running"))
        return "stopped";
    return text_after(code, "vm_"); /* reset, suspended, rebooted or moved */
}

/*
 * Fails if the calls of `epoch` have been cut off. A suspend or a reset that is under way may still
 * fail and leave them whole, so this waits for its outcome. The caller holds the field lock.
 */
static struct error *check_epoch(struct vm *vm, unsigned epoch)
{
    const struct vm_calls *calls = &vm->calls;
    while (calls->epoch == epoch && (vm->state == VM_SUSPENDING || vm->state == VM_RESETTING))
        pthread_cond_wait(&vm->changed, &vm->lock);
    if (calls->refused)
        return error_input("shutting_down", "the daemon is shutting down");
    if (calls->epoch == epoch)
        return NULL;
    return error_input(calls->cut_off, "the VM \"%s\" was %s during the call", vm_title(vm),
                       past_participle(calls->cut_off));
}

/* The caller holds the field lock. Gives an idle connection, or a process to ask for one. */
static struct error *enter(struct vm *vm, struct agent_call **call, struct hypervisor **hypervisor)
{
    struct vm_calls *calls = &vm->calls;
    if (calls->refused)
        return error_input("shutting_down", "the daemon is shutting down");
    struct agent_call *new = *call = malloc(sizeof *new);
    if (!new)
        return error_no_memory();
    *new = (struct agent_call){
        .vm = vm_retain(vm),
        .channel = {.fd = -1, .message_max = AGENT_ANSWER_MAX},
        .client_fd = -1,
        .timeout_ms = AGENT_TIMEOUT_MS,
        .tunnel_fd = -1,
        .epoch = calls->epoch,
    };
    LIST_INSERT_HEAD(&calls->open, new, link);
    if (calls->idle_count)
        new->channel.fd = calls->idle[--calls->idle_count];
    else
        *hypervisor = hypervisor_retain(vm->hypervisor);
    return NULL;
}

static struct error *connect_to_agent(struct agent_call *call, struct hypervisor *hypervisor)
{
    struct vm *vm = call->vm;
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return error_host(errno, "make a socket pair");
    AUTO_CLOSE int far_end = pair[1];
    pthread_mutex_lock(&vm->lock);
    call->channel.fd = pair[0];
    pthread_mutex_unlock(&vm->lock);
    AUTO(error_free)
    struct error *error = hypervisor_connect(hypervisor, AGENT_PORT, far_end, false);

    /* A reset that came first did not cut this connection, and its guest may not know who it is. */
    HOLD(&vm->lock);
    TRY(check_epoch(vm, call->epoch));
    return TAKE(error);
}

/* Releases the field lock, which the caller holds. */
static struct error *open_and_unlock(struct vm *vm, struct agent_call **call)
{
    AUTO(agent_call_close) struct agent_call *new = NULL;
    AUTO(hypervisor_release) struct hypervisor *hypervisor = NULL;
    struct error *error = enter(vm, &new, &hypervisor);
    pthread_mutex_unlock(&vm->lock);
    TRY(error);
    if (hypervisor)
        TRY(connect_to_agent(new, hypervisor));
    *call = TAKE(new);
    return NULL;
}

struct error *agent_call_open_if_ready(struct vm *vm, struct agent_call **call)
{
    pthread_mutex_lock(&vm->lock);
    if (vm->state == VM_RUNNING && vm_has_current_identity(vm) && !vm->calls.are_put_off)
        return open_and_unlock(vm, call);
    pthread_mutex_unlock(&vm->lock);
    return NULL;
}

struct error *agent_call_open_in_operation(struct vm *vm, struct agent_call **call)
{
    TRY(vm_check_alive(vm));
    pthread_mutex_lock(&vm->lock);
    return open_and_unlock(vm, call);
}

void agent_call_make_passive(struct agent_call *call)
{
    HOLD(&call->vm->lock);
    call->is_passive = true;
}

void agent_call_close(struct agent_call *call)
{
    if (!call)
        return;
    struct vm *vm = call->vm;
    struct vm_calls *calls = &vm->calls;
    struct channel *channel = &call->channel;
    bool reusable = call->answered && !channel_unsent(channel) && !channel_unparsed(channel).size;
    pthread_mutex_lock(&vm->lock);
    LIST_REMOVE(call, link);
    if (vm->record.lifetime.idle_s && !call->is_passive)
        vm->idleness.active_us = monotonic_us();
    if (reusable && calls->idle_count < VM_IDLE_CONNECTIONS_MAX && !vm->end.reason &&
        call->epoch == calls->epoch)
        calls->idle[calls->idle_count++] = TAKE_FD(channel->fd);
    pthread_mutex_unlock(&vm->lock);
    fd_close(&channel->fd);
    channel_release(channel);
    vm_release(vm);
    free(call);
}

void agent_calls_refuse(struct vm *vm)
{
    HOLD(&vm->lock);
    vm->calls.refused = true;
    vm->calls.epoch++;
    pthread_cond_broadcast(&vm->changed);
    struct agent_call *call;
    LIST_FOREACH(call, &vm->calls.open, link) {
        if (call->channel.fd >= 0)
            shutdown(call->channel.fd, SHUT_RDWR);
        if (call->tunnel_fd >= 0)
            shutdown(call->tunnel_fd, SHUT_RDWR);
    }
}

void agent_calls_cut_off(struct vm *vm, const char *code)
{
    HOLD(&vm->lock);
    vm->calls.has_identity = false;
    vm->calls.epoch++;
    vm->calls.cut_off = code;
    vm->calls.next_process_id = first_process_id();
    vm_close_idle_connections(vm);
    pthread_cond_broadcast(&vm->changed);
}

void agent_calls_note_pause(struct vm *vm)
{
    HOLD(&vm->lock);
    vm->calls.pause_count++;
}

bool agent_call_has_version(const struct agent_call *call, uint64_t version)
{
    HOLD(&call->vm->lock);
    return call->vm->calls.agent_version >= version;
}

struct error *agent_call_require(const struct agent_call *call, uint64_t version, const char *what)
{
    return agent_call_has_version(call, version)
               ? NULL
               : error_input("agent_too_old", "this VM's agent does not know \"%s\"", what);
}

struct error *agent_call_address(struct agent_call *call, const char *service)
{
    call->service = service;
    return service ? agent_call_require(call, AGENT_VERSION_SERVICES, "service") : NULL;
}

struct channel *agent_call_begin(struct agent_call *call, enum message_type type)
{
    channel_begin(&call->channel, type);
    channel_put_text(&call->channel, TAG_SERVICE, TAKE(call->service));
    return &call->channel;
}

void agent_put_variable(struct channel *channel, const char *name, const char *value)
{
    AUTO_FREE char *assignment = text_format("%s=%s", name, value);
    channel_put_text(channel, TAG_VARIABLE, assignment);
    if (!assignment)
        channel->output.failed = true;
}

void agent_put_variables(struct channel *channel, json_t *env)
{
    const char *name;
    json_t *value;
    json_object_foreach(env, name, value)
        agent_put_variable(channel, name, json_string_value(value));
}

/* Takes an error of the channel, and names a reset, a suspend or the VM's end as its cause. */
static struct error *explain(struct agent_call *call, struct error *error)
{
    if (!error || error->kind != ERROR_GUEST)
        return error;
    struct vm *vm = call->vm;
    AUTO(error_free) struct error *owned = error;
    uint64_t deadline_us = monotonic_us() + END_NOTICE_TIMEOUT_US;
    HOLD(&vm->lock);
    do {
        TRY(check_epoch(vm, call->epoch));
        if (vm->end.reason && vm->end.state == VM_BOOTING)
            return error_input("vm_rebooted", "the VM \"%s\" was rebooted during the call",
                               vm_title(vm));
        if (vm->end.reason || vm->state == VM_REMOVING)
            return error_new(ERROR_GUEST, call->is_tool_call ? ECONNABORTED : 0, "vm_died",
                             "the VM \"%s\" ended during the call (%s)", vm_title(vm),
                             vm->has_expired            ? "it expired"
                             : vm->state == VM_REMOVING ? "destroyed"
                                                        : vm->end.reason);
    } while (condition_wait_until(&vm->changed, &vm->lock, deadline_us));
    return error_wrap(TAKE(owned), "talk to the agent of \"%s\"", vm_title(vm));
}

bool agent_call_was_aborted(const struct error *error)
{
    return error->errnum == ECONNABORTED && text_equal(error->code, "vm_died");
}

static void queue_input(struct agent_call *call)
{
    if (!call->has_input || call->channel.sent ||
        channel_unsent(&call->channel) > AGENT_CHUNK_BYTES)
        return;
    if (call->input.size)
        channel_queue_chunk(&call->channel, &call->input);
    if (!call->input.size) {
        channel_begin(&call->channel, MESSAGE_END);
        call->has_input = false;
    }
}

/* Changes whenever the VM is paused, held or goes on. Odd while it stands still. */
static unsigned pause_mark(struct vm *vm)
{
    HOLD(&vm->lock);
    return vm->calls.pause_count * 2 +
           (vm->state == VM_PAUSED || vm->state == VM_SUSPENDING || vm->holds);
}

/* Sets the deadline if there is none, and again if a pause has come in between. */
static struct error *check_deadline(struct agent_call *call)
{
    if (!call->timeout_ms || poll_timeout_until(call->deadline_us) > 0)
        return NULL;
    unsigned mark = pause_mark(call->vm);
    if (call->deadline_us && mark % 2 == 0 && mark == call->pause_mark)
        return error_guest(
            "the agent of \"%s\" has been %s for %lld ms", vm_title(call->vm),
            call->timeout_is_total || channel_unparsed(&call->channel).size ? "stalling" : "silent",
            (long long)call->timeout_ms);
    call->pause_mark = mark;
    call->deadline_us = monotonic_us() + (uint64_t)call->timeout_ms * 1000;
    return NULL;
}

static int next_wait_ms(const struct agent_call *call)
{
    int ping_interval_ms = (int)call->vm->context->settings->vm_timeout_s * 1000;
    if (!call->is_tool_call)
        ping_interval_ms = HELD_CHECK_MS;
    return call->deadline_us ? MIN(poll_timeout_until(call->deadline_us), ping_interval_ms)
                             : ping_interval_ms;
}

/* A command may be silent for any time, but a hung process must not hold a call for ever. */
static void ping_process(struct vm *vm)
{
    AUTO(hypervisor_release) struct hypervisor *hypervisor = vm_process(vm);
    if (hypervisor)
        hypervisor_ping(hypervisor);
}

/* A client may wait for room as long as it likes. An operation would keep all others out. */
static struct error *check_not_held(const struct agent_call *call)
{
    HOLD(&call->vm->lock);
    return call->vm->holds && !call->is_tool_call ? vm_held_error(call->vm) : NULL;
}

/* Waits until something has been read, or more can be sent. */
static struct error *await_progress(struct agent_call *call)
{
    bool sending = channel_unsent(&call->channel) || call->has_input;
    struct pollfd fds[] = {
        {call->channel.fd, (short)(POLLIN | (sending ? POLLOUT : 0)), 0},
        {call->client_fd, call->allows_half_close ? 0 : POLLRDHUP, 0},
    };
    TRY(check_deadline(call));
    while (poll(fds, ARRAY_SIZE(fds), next_wait_ms(call)) <= 0) {
        TRY(check_deadline(call));
        TRY(check_not_held(call));
        ping_process(call->vm);
    }
    if (fds[1].revents)
        return error_input("client_gone", "the client has hung up");
    return fds[0].revents & ~POLLOUT ? explain(call, channel_read_some(&call->channel)) : NULL;
}

/* A message that has arrived in full, or one of type 0. */
static struct error *take_message(struct agent_call *call, struct message *message)
{
    TRY(error_wrap(channel_next(&call->channel, message), "talk to the agent"));
    call->answered = message->type == MESSAGE_DONE || message->type == MESSAGE_FAILED;
    if (message->type != MESSAGE_FAILED)
        return NULL;
    const char *code = message_text(message, TAG_CODE), *text = message_text(message, TAG_TEXT);
    return error_new(ERROR_GUEST, 0, error_code_is_the_guests(code) ? code : "guest_error", "%s",
                     text ? text : "the agent gave no reason");
}

struct error *agent_call_next(struct agent_call *call, struct message *message)
{
    if (!call->timeout_is_total)
        call->deadline_us = 0;
    for (;;) {
        TRY(take_message(call, message));
        if (message->type)
            return NULL;
        queue_input(call);
        TRY(explain(call, channel_send_some(&call->channel)));
        TRY(await_progress(call));
    }
}

struct error *agent_call_unexpected(const struct message *message)
{
    return error_guest("the agent sent a message of type %u out of turn", message->type);
}

struct error *agent_call_expect(struct agent_call *call, enum message_type type,
                                struct message *message)
{
    TRY(agent_call_next(call, message));
    return message->type == type ? NULL : agent_call_unexpected(message);
}

struct error *agent_call_finish(struct agent_call *call)
{
    struct message done;
    return agent_call_expect(call, MESSAGE_DONE, &done);
}

static struct error *check_no_answer(struct agent_call *call)
{
    struct message early;
    TRY(take_message(call, &early));
    return early.type ? agent_call_unexpected(&early) : NULL;
}

struct error *agent_call_send(struct agent_call *call, struct span bytes)
{
    call->deadline_us = 0;
    while (bytes.size || channel_unsent(&call->channel)) {
        if (bytes.size && !channel_unsent(&call->channel)) {
            channel_queue_chunk(&call->channel, &bytes);
            call->deadline_us = 0;
        }
        TRY(check_no_answer(call));
        TRY(await_progress(call));
        TRY(check_no_answer(call));
        TRY(explain(call, channel_send_some(&call->channel)));
    }
    return NULL;
}

void agent_call_set_tunnel(struct agent_call *call, int fd)
{
    HOLD(&call->vm->lock);
    call->tunnel_fd = fd;
    if (call->vm->calls.refused)
        shutdown(fd, SHUT_RDWR);
}

uint64_t agent_call_new_process_id(const struct agent_call *call)
{
    HOLD(&call->vm->lock);
    return call->vm->calls.next_process_id++;
}

static struct error *cancel(const struct agent_call *abandoned, uint64_t process_id)
{
    struct vm *vm = abandoned->vm;
    AUTO(agent_call_close) struct agent_call *call = NULL;
    pthread_mutex_lock(&vm->lock);
    struct error *cut_off = check_epoch(vm, abandoned->epoch);
    if (cut_off || (vm->state != VM_RUNNING && vm->state != VM_PAUSED)) {
        pthread_mutex_unlock(&vm->lock);
        return cut_off;
    }
    TRY(open_and_unlock(vm, &call));
    channel_put_number(agent_call_begin(call, MESSAGE_CANCEL), TAG_ID, process_id);
    return agent_call_finish(call);
}

void agent_call_cancel(const struct agent_call *abandoned, uint64_t process_id)
{
    /* It fails if the command or the VM has ended meanwhile, so that nothing is left to kill. */
    error_free(cancel(abandoned, process_id));
}
