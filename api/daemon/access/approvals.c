#include "api/daemon/access/approvals.h"

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>

#include "base/io.h"
#include "base/text.h"
#include "base/thread.h"

struct pending_approval {
    TAILQ_ENTRY(pending_approval) link;
    struct approvals *approvals;
    struct approval_request request;
    struct approval shown;
    int wake_fd;

    bool listed;
    struct error *refusal; /* set as it leaves the list, unless it was approved */
};

void approval_release(struct approval *approval)
{
    json_decref(approval->subject);
    json_decref(approval->user);
    json_decref(approval->rule);
    json_decref(approval->call);
    *approval = (struct approval){0};
}

static struct approval approval_copy(const struct approval *approval)
{
    json_incref(approval->subject);
    json_incref(approval->user);
    json_incref(approval->rule);
    json_incref(approval->call);
    return *approval;
}

static void publish(const struct pending_approval *pending, const struct principal *actor,
                    const char *outcome, const char *reason)
{
    const struct approval_request *request = &pending->request;
    enum event_type type =
        text_equal(outcome, "asked") ? EVENT_APPROVAL_ASKED : EVENT_APPROVAL_ENDED;
    bus_publish(pending->approvals->bus,
                &(struct event){type, actor, request->vm, outcome, reason,
                                .approval = {pending->shown.id.text, pending->shown.tool,
                                             request->tool_call->subject, request->asker}});
}

/* Takes `refusal`. The caller holds the lock, and must not use `pending` after releasing that. */
static void unlist(struct pending_approval *pending, struct error *refusal)
{
    TAILQ_REMOVE(&pending->approvals->pending, pending, link);
    pending->listed = false;
    pending->refusal = refusal;
    eventfd_write(pending->wake_fd, 1);
}

static void withdraw_calls_to_deleted_vm(void *context, const struct event *event)
{
    struct approvals *approvals = context;
    if (event->type != EVENT_VM_DELETED && event->type != EVENT_VM_LEFT)
        return;
    HOLD(&approvals->lock);
    for (struct pending_approval *pending = TAILQ_FIRST(&approvals->pending), *next; pending;
         pending = next) {
        next = TAILQ_NEXT(pending, link);
        if (!text_equal(pending->shown.vm.id.text, event->vm->id.text))
            continue;
        publish(pending, NULL, "withdrawn", NULL);
        unlist(pending, vm_ref_deleted_error(event->vm));
    }
}

void approvals_init(struct approvals *approvals, struct bus *bus)
{
    *approvals = (struct approvals){bus,
                                    {.receive = withdraw_calls_to_deleted_vm, .context = approvals},
                                    PTHREAD_MUTEX_INITIALIZER};
    TAILQ_INIT(&approvals->pending);
    bus_subscribe(bus, &approvals->subscriber);
}

/* The texts of a query need not be UTF-8. */
static json_t *describe_call(const struct api_call *call)
{
    AUTO_JSON json_t *query = json_object();
    const char *name;
    json_t *value;
    json_object_foreach(call->query, name, value)
        if (json_object_set_new(query, name,
                                json_is_string(value) ? json_from_text(json_string_value(value))
                                                      : json_incref(value)) < 0)
            return NULL;
    return json_pack("{s:s, s:o, s:O, s:O?}", "method", call->method, "path",
                     json_from_text(call->path), "query", query, "body", call->body);
}

static struct error *describe(const struct approval_request *request, struct approval *approval)
{
    int64_t now_ms = unix_now_ms();
    *approval = (struct approval){
        .state = "pending",
        .vm = *request->vm,
        .asker = request->asker->id,
        .asker_name = name_from_text(request->asker->name),
        .created_ms = now_ms,
        .expires_ms = now_ms + rule_timeout_s(request->rule) * 1000,
        .tool = tool_name(request->tool_call->tools),
        .subject = json_from_text(request->tool_call->subject),
        .user = json_from_text(request->tool_call->user),
        .rule = json_incref(request->rule),
        .call = describe_call(request->call),
    };
    if (!approval->subject || !approval->user || !approval->call)
        return error_no_memory();
    return id_new(ID_PREFIX_APPROVAL, &approval->id);
}

struct error *approvals_ask(struct approvals *approvals, const struct approval_request *request,
                            struct pending_approval **pending)
{
    struct pending_approval *new = *pending = malloc(sizeof *new);
    if (!new)
        return error_no_memory();
    *new = (struct pending_approval){
        .approvals = approvals, .request = *request, .wake_fd = eventfd(0, EFD_CLOEXEC)};
    if (new->wake_fd < 0)
        return error_host(errno, "ask for approval");
    TRY(describe(request, &new->shown));
    HOLD(&approvals->lock);
    TAILQ_INSERT_TAIL(&approvals->pending, new, link);
    new->listed = true;
    publish(new, request->asker, "asked", NULL);
    return NULL;
}

struct error *approvals_await(struct pending_approval *pending, int client_fd)
{
    int64_t timeout_s = rule_timeout_s(pending->request.rule);
    uint64_t deadline_us = monotonic_us() + (uint64_t)timeout_s * 1000000;
    struct pollfd fds[] = {{pending->wake_fd, POLLIN, 0}, {client_fd, POLLRDHUP, 0}};
    TEMP_FAILURE_RETRY(poll(fds, ARRAY_SIZE(fds), poll_timeout_until(deadline_us)));
    HOLD(&pending->approvals->lock);
    if (!pending->listed)
        return TAKE(pending->refusal);
    if (fds[1].revents)
        return error_input("client_gone", "the client has hung up");
    publish(pending, NULL, "timed_out", NULL);
    unlist(pending, NULL);
    return error_input("denied_by_rule", "nobody approved the call within %lld s",
                       (long long)timeout_s);
}

void approvals_finish(struct pending_approval *pending)
{
    pthread_mutex_lock(&pending->approvals->lock);
    if (pending->listed) {
        publish(pending, NULL, "withdrawn", NULL);
        unlist(pending, NULL);
    }
    pthread_mutex_unlock(&pending->approvals->lock);
    error_free(pending->refusal);
    approval_release(&pending->shown);
    fd_close(&pending->wake_fd);
    free(pending);
}

static bool is_asker(const struct principal *principal, const struct id *asker)
{
    return text_equal(principal_owner(principal), asker->text);
}

/* A token with VMs of its own answers for those, and one with no other work for the whole host. */
bool approvals_are_of_others(const struct principal *principal)
{
    return principal->approves || (!principal->vm && principal->scopes & SCOPE_APPROVE &&
                                   !(principal->scopes & (SCOPES_USING_VMS | SCOPE_IMAGES)));
}

bool approvals_may_see(const struct principal *principal, const struct vm_ref *vm,
                       const struct id *asker)
{
    if (is_asker(principal, asker) || principal_sees_vm(principal, vm))
        return true;
    if (principal->approves)
        return json_has_text(principal->approves, asker->text) ||
               json_has_text(principal->approves, vm->owner.text);
    return approvals_are_of_others(principal);
}

static bool may_see(const struct principal *principal, const struct approval *approval)
{
    return approvals_may_see(principal, &approval->vm, &approval->asker);
}

void approvals_next(struct approvals *approvals, const struct principal *principal,
                    const char *after, struct approval *approval)
{
    HOLD(&approvals->lock);
    const struct pending_approval *pending;
    const struct approval *first = NULL;
    TAILQ_FOREACH(pending, &approvals->pending, link)
        if (strcmp(pending->shown.id.text, after) > 0 && may_see(principal, &pending->shown) &&
            (!first || strcmp(pending->shown.id.text, first->id.text) < 0))
            first = &pending->shown;
    if (first)
        *approval = approval_copy(first);
}

static struct error *find(struct approvals *approvals, const struct principal *principal,
                          const char *id, struct pending_approval **pending)
{
    TAILQ_FOREACH(*pending, &approvals->pending, link)
        if (text_equal((*pending)->shown.id.text, id) && may_see(principal, &(*pending)->shown))
            return NULL;
    return error_input("approval_not_found", "no call waits for the approval \"%.100s\"", id);
}

struct error *approvals_find(struct approvals *approvals, const struct principal *principal,
                             const char *id, struct approval *approval)
{
    struct pending_approval *pending;
    HOLD(&approvals->lock);
    TRY(find(approvals, principal, id, &pending));
    *approval = approval_copy(&pending->shown);
    return NULL;
}

struct error *approvals_answer(struct approvals *approvals, const struct principal *principal,
                               const char *id, bool approve, const char *reason,
                               struct approval *approval)
{
    struct pending_approval *pending;
    HOLD(&approvals->lock);
    TRY(find(approvals, principal, id, &pending));
    if (approve && is_asker(principal, &pending->shown.asker))
        return error_input("own_call", "another identity must approve the call, such as a token "
                                       "with the scope \"approve\"");
    *approval = approval_copy(&pending->shown);
    approval->state = approve ? "approved" : "denied";
    publish(pending, principal, approval->state, reason);
    unlist(pending, approve ? NULL
                            : error_input("denied_by_rule", "the call was not approved%s%s",
                                          reason ? ": " : "", reason ? reason : ""));
    return NULL;
}

size_t approvals_count(struct approvals *approvals)
{
    size_t count = 0;
    const struct pending_approval *pending;
    HOLD(&approvals->lock);
    TAILQ_FOREACH(pending, &approvals->pending, link)
        count++;
    return count;
}
