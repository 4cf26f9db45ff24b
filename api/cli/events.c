#include "api/cli/records.h"
#include "api/cli/verbs.h"
#include "api/common/names.h"
#include "base/text.h"

static const struct flag events_flags[] = {
    {"after", 0, FLAG_TEXT, "N", "start after this event; 0 for all that are kept", "after"},
    {"vm", 0, FLAG_TEXT, "VM", "only about this VM; name a deleted one by its id", "vm"},
    {"no-follow", 0, FLAG_SWITCH, NULL, "do not wait for new events"},
    {0},
};

static void print_event(json_t *event)
{
    static const char *const omitted[] = {"seq", "time", "type", "vm", NULL};
    AUTO_FREE char *head =
        text_format("%lld %s %-17s %s", (long long)json_integer_at(event, "seq", 0),
                    json_text_at(event, "time") ?: "-", json_text_at(event, "type") ?: "-",
                    json_text_at(event, "vm") ?: "-");
    records_print_line(head, event, omitted);
}

/* The route filters by id, since a name can pass from one VM to another. */
static struct error *replace_name_with_id(struct client *client, json_t *query)
{
    const char *name = json_text_at(query, "vm");
    AUTO_JSON json_t *vm = NULL;
    if (!name || !name_is_valid(name))
        return NULL;
    TRY(client_call(client, "GET", NULL, &vm, "/v1/vms/%s", name));
    return json_put(query, "vm", json_incref(json_object_get(vm, "id")));
}

static struct error *events(struct invocation *invocation)
{
    AUTO_JSON json_t *query = json_object();
    TRY(flags_to_fields(invocation, events_flags, query));
    TRY(replace_name_with_id(invocation->client, query));
    if (json_true_at(invocation->flags, "no-follow"))
        TRY(json_put(query, "follow", json_false()));
    return records_print_stream(invocation, "events", query, print_event);
}

const struct verb verb_events = {
    .name = "events",
    .summary = "Print what happens to VMs, snapshots and images, as it happens",
    .details = "Each line starts with the event's number. Without --after, only new events come.",
    .examples = "cloche events\n"
                "cloche events --after 0 --no-follow --vm task\n"
                "cloche events --after 0 --json",
    .flags = {events_flags, json_flags, client_flags},
    .run = events,
};
