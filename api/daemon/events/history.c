#include "api/daemon/events/history.h"

#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

#include "api/daemon/events/followers.h"
#include "base/text.h"
#include "base/thread.h"

/* When it is full, this many events go at once. */
#define DROPPED_AT_ONCE (LIMIT_KEPT_EVENTS / 16)

/* Owners whose ids hash alike count as one. */
#define OWNER_GROUPS 4096

/* An entry as it is kept, with its two texts no longer than they need to be. */
struct kept_event {
    uint64_t number;
    size_t group;
    int64_t time_ms;
    enum event_type type;
    struct id vm, snapshot, owner, approval, asker;
    char texts[]; /* the name and the reason, each with its NUL */
};

struct history {
    struct subscriber subscriber;

    pthread_mutex_t lock;
    struct followers followers;
    uint64_t start, end; /* there has been no entry before start + 1, and none after end */
    struct kept_event *kept[LIMIT_KEPT_EVENTS + DROPPED_AT_ONCE]; /* by number */
    size_t count;
    uint64_t last_dropped; /* the greatest number that is gone */
    struct {
        size_t count;
        uint64_t last_dropped;
    } groups[OWNER_GROUPS];
};

const char *history_type_name(enum event_type type)
{
    static const char *const names[EVENT_LIFE_CYCLE_COUNT] = {
        [EVENT_VM_CREATED] = "vm.created",
        [EVENT_VM_PAUSED] = "vm.paused",
        [EVENT_VM_RESUMED] = "vm.resumed",
        [EVENT_VM_SUSPENDED] = "vm.suspended",
        [EVENT_VM_RESET] = "vm.reset",
        [EVENT_VM_STARTED] = "vm.started",
        [EVENT_VM_REBOOTED] = "vm.rebooted",
        [EVENT_VM_HELD] = "vm.held",
        [EVENT_VM_RELEASED] = "vm.released",
        [EVENT_VM_STOPPED] = "vm.stopped",
        [EVENT_VM_FAILED] = "vm.failed",
        [EVENT_VM_DELETED] = "vm.deleted",
        [EVENT_VM_LEFT] = "vm.left",
        [EVENT_VM_ARRIVED] = "vm.arrived",
        [EVENT_VM_NETWORK_FAILED] = "vm.network_failed",
        [EVENT_VM_DAMAGED] = "vm.damaged",
        [EVENT_SNAPSHOT_CREATED] = "snapshot.created",
        [EVENT_SNAPSHOT_DAMAGED] = "snapshot.damaged",
        [EVENT_SNAPSHOT_DELETED] = "snapshot.deleted",
        [EVENT_IMAGE_IMPORTED] = "image.imported",
        [EVENT_IMAGE_DAMAGED] = "image.damaged",
        [EVENT_IMAGE_DELETED] = "image.deleted",
        [EVENT_APPROVAL_ASKED] = "approval.asked",
        [EVENT_APPROVAL_ENDED] = "approval.ended",
    };
    return names[type];
}

static bool is_about_image(enum event_type type)
{
    return type >= EVENT_IMAGE_IMPORTED && type <= EVENT_IMAGE_DELETED;
}

static size_t group_of(const char *owner)
{
    return XXH3_64bits(owner, strlen(owner)) % OWNER_GROUPS;
}

static struct kept_event *keep(const struct event *event)
{
    struct kept_event head = {.time_ms = unix_now_ms(), .type = event->type};
    const char *name, *reason = event->reason ? event->reason : "";
    if (is_about_image(event->type)) {
        head.owner = event->image->owner;
        name = event->image->name.text;
    } else if (event->type >= EVENT_SNAPSHOT_CREATED && event->type <= EVENT_SNAPSHOT_DELETED) {
        head.vm = event->snapshot->vm;
        head.snapshot = event->snapshot->id;
        head.owner = event->snapshot->owner;
        name = event->snapshot->name.text;
    } else {
        head.vm = event->vm->id;
        head.owner = event->vm->owner;
        name = event->vm->name.text;
    }
    if (event->type == EVENT_APPROVAL_ASKED || event->type == EVENT_APPROVAL_ENDED) {
        head.approval = id_from_text(event->approval.id);
        head.asker = event->approval.asker->id;
        reason = event->type == EVENT_APPROVAL_ENDED ? event->outcome : "";
    }
    struct kept_event *kept = malloc(sizeof *kept + strlen(name) + strlen(reason) + 2);
    if (kept) {
        *kept = head;
        kept->group = group_of(head.owner.text);
        stpcpy(stpcpy(kept->texts, name) + 1, reason);
    }
    return kept;
}

/* Drops the oldest events of whoever has the most, or of all if nobody has many. */
static void make_room(struct history *history)
{
    size_t largest = 0, count = 0, dropped = 0;
    for (size_t group = 0; group < OWNER_GROUPS; group++)
        largest = history->groups[group].count > history->groups[largest].count ? group : largest;
    bool has_many = history->groups[largest].count >= 2 * (size_t)DROPPED_AT_ONCE;
    for (size_t i = 0; i < history->count; i++) {
        struct kept_event *kept = history->kept[i];
        if (dropped == DROPPED_AT_ONCE || (has_many && kept->group != largest)) {
            history->kept[count++] = kept;
            continue;
        }
        history->groups[kept->group].count--;
        history->groups[kept->group].last_dropped = kept->number;
        history->last_dropped = MAX(history->last_dropped, kept->number);
        dropped++;
        free(kept);
    }
    history->count = count;
}

static void receive(void *context, const struct event *event)
{
    struct history *history = context;
    if (event->type >= EVENT_LIFE_CYCLE_COUNT)
        return;
    struct kept_event *kept = keep(event);
    HOLD(&history->lock);
    history->end++;
    if (history->count == ARRAY_SIZE(history->kept))
        make_room(history);
    if (kept) {
        kept->number = history->end;
        history->kept[history->count++] = kept;
        history->groups[kept->group].count++;
    } else {
        history->start = history->end; /* so that all readers get "events_lost" */
    }
    followers_wake(&history->followers);
}

struct error *history_new(struct bus *bus, struct history **history)
{
    struct history *new = *history = calloc(1, sizeof *new);
    if (!new)
        return error_no_memory();
    new->subscriber = (struct subscriber){.receive = receive, .context = new};
    pthread_mutex_init(&new->lock, NULL);
    new->start = new->end = (uint64_t)unix_now_ms() * 1000 + LIMIT_KEPT_EVENTS;
    bus_subscribe(bus, &new->subscriber);
    return NULL;
}

void history_free(struct history *history)
{
    for (size_t i = 0; i < history->count; i++)
        free(history->kept[i]);
    free(history);
}

uint64_t history_end(struct history *history)
{
    HOLD(&history->lock);
    return history->end;
}

static const struct kept_event *first_after(const struct history *history, uint64_t after)
{
    size_t low = 0, high = history->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (history->kept[middle]->number <= after)
            low = middle + 1;
        else
            high = middle;
    }
    return low < history->count ? history->kept[low] : NULL;
}

struct error *history_read(struct history *history, const char *owner, uint64_t after,
                           struct history_entry *entry)
{
    HOLD(&history->lock);
    uint64_t whole_after = MAX(history->start, owner ? history->groups[group_of(owner)].last_dropped
                                                     : history->last_dropped);
    if (!after)
        after = whole_after;
    if (after < whole_after || after > history->end)
        return error_input("events_lost",
                           "the events after %" PRIu64 " are not kept: the daemon has only "
                           "%d. Follow the new ones, and list what there is now",
                           after, LIMIT_KEPT_EVENTS);
    const struct kept_event *kept = first_after(history, after);
    entry->number = 0;
    if (!kept)
        return NULL;
    *entry = (struct history_entry){kept->number,   kept->time_ms, kept->type,     kept->vm,
                                    kept->snapshot, kept->owner,   kept->approval, kept->asker};
    if (is_about_image(kept->type))
        entry->image = image_name_canonical(kept->texts);
    else
        entry->name = name_from_text(kept->texts);
    snprintf(entry->reason, sizeof entry->reason, "%s", kept->texts + strlen(kept->texts) + 1);
    return NULL;
}

struct error *history_await(struct history *history, uint64_t after, int client_fd)
{
    HOLD(&history->lock);
    return (after ? after : history->start) == history->end
               ? followers_wait(&history->followers, &history->lock, client_fd)
               : NULL;
}

int64_t history_expiry_of(struct history *history, enum event_type deletion, const char *key,
                          const char *owner)
{
    HOLD(&history->lock);
    for (size_t i = history->count; *key && i-- > 0;) {
        const struct kept_event *kept = history->kept[i];
        if (kept->type != deletion)
            continue;
        const char *id = deletion == EVENT_VM_DELETED ? kept->vm.text : kept->snapshot.text,
                   *name = kept->texts, *reason = name + strlen(name) + 1;
        bool is_own = text_equal(kept->owner.text, owner);
        if (text_equal(id, key) ? is_own || !*owner : is_own && text_equal(name, key))
            return text_equal(reason, "expired") ? kept->time_ms : 0;
    }
    return 0;
}
