/* The calls that a rule holds until somebody answers. Each lives as long as its request. */
#pragma once

#include <pthread.h>

#include "api/daemon/events/bus.h"
#include "api/daemon/rules/rules.h"

struct approvals {
    struct bus *bus;
    struct subscriber subscriber; /* withdraws the calls to a VM that is deleted */

    pthread_mutex_t lock; /* may be taken with a VM's field lock held */
    TAILQ_HEAD(, pending_approval) pending;
};

void approvals_init(struct approvals *approvals, struct bus *bus);

/* What whoever answers is shown. Its JSON values are references. All zeros is no approval. */
struct approval {
    struct id id;
    const char *state; /* "pending", "approved" or "denied" */
    struct vm_ref vm;
    struct id asker;
    struct name asker_name;
    int64_t created_ms, expires_ms;
    const char *tool;
    json_t *subject, *user; /* a string; a string or null */
    json_t *rule;
    json_t *call; /* its method, path, query and body */
};

void approval_release(struct approval *approval);
#define AUTO_APPROVAL __attribute__((cleanup(approval_release)))

struct approval_request {
    const struct principal *asker;
    const struct vm_ref *vm;
    const struct api_call *call;
    const struct tool_call *tool_call;
    json_t *rule;
};

struct pending_approval;

/* Puts the call on the list. All that `request` points to must stay until approvals_finish. */
MUST_CHECK struct error *approvals_ask(struct approvals *approvals,
                                       const struct approval_request *request,
                                       struct pending_approval **pending);

/* Returns NULL once another identity has approved, and an error after any other end. */
MUST_CHECK struct error *approvals_await(struct pending_approval *pending, int client_fd);

/* Withdraws the call if it is still on the list, and frees it. */
void approvals_finish(struct pending_approval *pending);
DEFINE_AUTO(struct pending_approval *, approvals_finish)

/* Whether the principal may see the approval of a call that `asker` has made to that VM. */
bool approvals_may_see(const struct principal *principal, const struct vm_ref *vm,
                       const struct id *asker);

/* Whether that can hold for a VM that it does not see. */
bool approvals_are_of_others(const struct principal *principal);

/* The first that the principal may see whose id sorts after `after`, if there is one. */
void approvals_next(struct approvals *approvals, const struct principal *principal,
                    const char *after, struct approval *approval);

MUST_CHECK struct error *approvals_find(struct approvals *approvals,
                                        const struct principal *principal, const char *id,
                                        struct approval *approval);

/* `reason` may be NULL. */
MUST_CHECK struct error *approvals_answer(struct approvals *approvals,
                                          const struct principal *principal, const char *id,
                                          bool approve, const char *reason,
                                          struct approval *approval);

size_t approvals_count(struct approvals *approvals);
