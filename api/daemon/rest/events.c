/* The route that streams life-cycle events. */
#include "api/daemon/service/events.h"
#include "api/daemon/rest/endpoints.h"

#define PIECE_BYTES (64 * KIB)

static const struct field events_query[] = {
    {"after", FIELD_INTEGER, 0, INT64_MAX},
    {"vm", FIELD_TEXT, 1, LIMIT_NAME_BYTES},
    {"follow", FIELD_BOOLEAN},
    {0},
};

static json_t *json_from_event(const struct history_entry *entry)
{
    return json_pack("{s:I, s:o, s:s, s:s*, s:s*, s:s*, s:s*, s:s*, s:s, s:o*}", "seq",
                     (json_int_t)entry->number, "time", json_from_time(entry->time_ms), "type",
                     history_type_name(entry->type), "vm", unless_empty(entry->vm.text), "snapshot",
                     unless_empty(entry->snapshot.text), "image", unless_empty(entry->image.text),
                     "approval", unless_empty(entry->approval.text), "name",
                     unless_empty(entry->name.text), "owner", owner_title(entry->owner.text),
                     "reason", entry->reason[0] ? json_from_text(entry->reason) : NULL);
}

/* `*done` says that there is none left for now. */
static struct error *produce_events(void *cursor, struct buffer *output, bool *done)
{
    while (output->size < PIECE_BYTES && !output->failed) {
        struct history_entry entry;
        TRY(event_cursor_next(cursor, &entry));
        if ((*done = !entry.number))
            break;
        AUTO_JSON json_t *event = json_from_event(&entry);
        json_append_line(output, event);
    }
    return NULL;
}

static struct error *follow_events(void *cursor, struct buffer *output, bool *done)
{
    TRY(produce_events(cursor, output, &(bool){false}));
    return output->size ? NULL : event_cursor_await(cursor);
}

static struct error *read_events(struct request *request)
{
    const json_t *query = request->query;
    bool follows = !json_is_false(json_object_get(query, "follow"));
    AUTO_FREE struct event_cursor *cursor = malloc(sizeof *cursor);
    if (!cursor)
        return error_no_memory();
    TRY(service_open_events(&request->caller, json_integer_at(query, "after", EVENTS_FROM_NOW),
                            json_text_at(query, "vm"), cursor));
    return http_respond_stream(
        request->http, NDJSON,
        (struct source){follows ? follow_events : produce_events, free, TAKE(cursor)});
}

const struct endpoint endpoint_events = {read_events, .query = events_query};
