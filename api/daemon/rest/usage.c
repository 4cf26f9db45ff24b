/* The route that streams what VMs take of the host. Polling would fill the audit log. */
#include "api/daemon/service/usage.h"

#include <poll.h>

#include "api/daemon/rest/descriptions.h"
#include "api/daemon/rest/endpoints.h"
#include "base/text.h"

#define INTERVAL_MS 1000

static const struct field usage_query[] = {
    {"vms", FIELD_TEXT, 1, LIMIT_PATH_BYTES, .required = true},
    {"follow", FIELD_BOOLEAN},
    {0},
};

struct usage_stream {
    const struct caller *caller;
    bool follows, has_begun;
    size_t count;
    struct id vms[LIMIT_USAGE_VMS];
};

static struct error *parse_ids(const char *text, struct usage_stream *stream)
{
    AUTO_FREE char *copy = strdup(text);
    if (!copy)
        return error_no_memory();
    for (char *rest = copy, *id; (id = strsep(&rest, ","));) {
        if (stream->count == LIMIT_USAGE_VMS || !text_after(id, ID_PREFIX_VM) ||
            strlen(id) >= sizeof stream->vms->text)
            return error_input("invalid_field",
                               "\"vms\" takes up to %d ids of VMs, with commas between",
                               LIMIT_USAGE_VMS);
        stream->vms[stream->count++] = id_from_text(id);
    }
    return NULL;
}

static json_t *json_from_usage(const struct vm_usage *usage)
{
    return json_pack("{s:s, s:o, s:o, s:o, s:o*}", "vm", usage->vm.text, "time",
                     json_from_time(unix_now_ms()), "processor_ms",
                     json_from_number_unless(usage->processor_ms, -1), "resident_bytes",
                     json_from_number_unless(usage->resident_bytes, -1), "network_events",
                     usage->network_events < 0 ? NULL : json_integer(usage->network_events));
}

static struct error *produce_usage(void *context, struct buffer *output, bool *done)
{
    struct usage_stream *stream = context;
    struct pollfd client = {stream->caller->client_fd, POLLRDHUP};
    if (stream->has_begun && poll(&client, 1, INTERVAL_MS) > 0)
        return error_input("client_gone", "the client has hung up");
    stream->has_begun = true;
    AUTO_WORK_SLOT struct work_slot slot = {0};
    TRY(caller_take_slot(stream->caller, WORK_BRIEF, &slot));
    for (size_t i = 0; i < stream->count; i++) {
        struct vm_usage usage;
        TRY(service_read_usage(stream->caller, &stream->vms[i], stream->count == 1, &usage));
        if (!usage.vm.text[0])
            continue;
        AUTO_JSON json_t *line = json_from_usage(&usage);
        json_append_line(output, line);
    }
    *done = !stream->follows;
    return NULL;
}

static struct error *read_usage(struct request *request)
{
    AUTO_FREE struct usage_stream *stream = malloc(sizeof *stream);
    if (!stream)
        return error_no_memory();
    *stream = (struct usage_stream){&request->caller, json_true_at(request->query, "follow")};
    TRY(parse_ids(json_text_at(request->query, "vms"), stream));
    return http_respond_stream(request->http, NDJSON,
                               (struct source){produce_usage, free, TAKE(stream)});
}

const struct endpoint endpoint_usage = {read_usage, .query = usage_query};
