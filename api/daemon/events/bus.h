/*
 * The one bus for all that happens in the daemon. The audit log, the metrics and the event stream
 * subscribe to it.
 *
 * An event is delivered at once, in the publisher's thread, which may hold a VM's field lock. So a
 * subscriber must not wait for a VM or the store, and must copy what it keeps of the event.
 */
#pragma once

#include <sys/queue.h>

#include "api/daemon/model/action.h"
#include "api/daemon/model/api_call.h"
#include "api/daemon/model/image.h"
#include "api/daemon/model/principal.h"
#include "api/daemon/model/snapshot.h"
#include "base/relay.h"

enum event_type {
    /* The life-cycle events, which GET /v1/events shows. */
    EVENT_VM_CREATED,
    EVENT_VM_PAUSED,
    EVENT_VM_RESUMED,
    EVENT_VM_SUSPENDED,
    EVENT_VM_RESET,
    EVENT_VM_STARTED,
    EVENT_VM_REBOOTED,
    EVENT_VM_HELD,
    EVENT_VM_RELEASED,
    EVENT_VM_STOPPED,
    EVENT_VM_FAILED,
    EVENT_VM_DELETED, /* with a reason unless a client asked for it */
    EVENT_VM_LEFT,    /* for another host */
    EVENT_VM_ARRIVED,
    EVENT_VM_NETWORK_FAILED,
    EVENT_VM_DAMAGED,
    EVENT_SNAPSHOT_CREATED,
    EVENT_SNAPSHOT_DAMAGED,
    EVENT_SNAPSHOT_DELETED,
    EVENT_IMAGE_IMPORTED,
    EVENT_IMAGE_DAMAGED,
    EVENT_IMAGE_DELETED,
    EVENT_APPROVAL_ASKED,
    EVENT_APPROVAL_ENDED,

    /* The others. */
    EVENT_CALL,       /* a request has its status, or has been given up with none */
    EVENT_COMMAND,    /* one is about to be sent to its guest. Of `call`, only `call` is set */
    EVENT_STREAM_END, /* the stream or the tunnel that answered one has ended */
    EVENT_AUTHENTICATION_FAILED,
    EVENT_RULE,
    EVENT_CONNECTION,
    EVENT_CONNECTIONS_UNRECORDED,
    EVENT_TOKEN_ENDED,
    EVENT_DAEMON,
};

#define EVENT_LIFE_CYCLE_COUNT EVENT_CALL

struct call_event {
    const struct api_call *call;
    int route; /* its index in the table of routes, or -1 */
    const char *listener, *peer;
    unsigned status; /* 0 if there was no answer */
    uint64_t duration_us;
    const json_t *answer; /* if that is JSON, or how a stream of a command's output ended */
    struct traffic traffic;
};

struct rule_event {
    enum action action;
    const char *tool, *subject;
    const char *rules_of; /* "vm" or "token" */
    json_t *rule;         /* or NULL */
};

struct approval_event {
    const char *id, *tool, *subject;
    const struct principal *asker;
};

struct connection_event {
    const struct journal_record *record;
    uint64_t count; /* how often it has happened since it was last published */
};

/* All of it is borrowed, and NULL where it does not apply. */
struct event {
    enum event_type type;
    const struct principal *actor; /* NULL for what the daemon or a guest does by itself */
    const struct vm_ref *vm;
    const char *outcome, *reason;
    bool unrecorded; /* it is one of a flood, which is counted but kept out of the audit log */
    union {
        const struct snapshot *snapshot;
        const struct image *image;
        struct call_event call;
        struct rule_event rule;
        struct approval_event approval;
        struct connection_event connection;
    };
};

struct subscriber {
    SLIST_ENTRY(subscriber) link;
    void (*receive)(void *context, const struct event *event);
    void *context;
};

/* All zeros is a bus without subscribers. */
struct bus {
    SLIST_HEAD(, subscriber) subscribers;
};

/* Only before the first event. The subscriber must outlive the last. */
void bus_subscribe(struct bus *bus, struct subscriber *subscriber);

void bus_publish(const struct bus *bus, const struct event *event);
