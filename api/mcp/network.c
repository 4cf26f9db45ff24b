#include "api/mcp/network.h"

#include <stdio.h>

#include "base/text.h"

#define LISTED_MAX 50

static void append_list(struct buffer *text, const json_t *items)
{
    for (size_t i = 0; i < MIN(json_array_size(items), LISTED_MAX); i++) {
        buffer_append_text(text, i ? ", " : "");
        buffer_append_text(text, json_string_value(json_array_get(items, i)) ?: "");
    }
    buffer_append_text(text, json_array_size(items) > LISTED_MAX ? " and more" : "");
}

static void append_description(struct buffer *text, const json_t *network)
{
    const json_t *allow = json_object_get(network, "allow"),
                 *deny = json_object_get(network, "deny");
    if (json_text_at(network, "tap"))
        return buffer_append_text(text,
                                  "The sandbox is on a network of its host's, with no allowlist.");
    if (!json_array_size(allow))
        return buffer_append_text(text, "The sandbox has no network access, so it cannot download "
                                        "anything. Only the user can change that.");
    buffer_append_text(text, "The sandbox's network allows only: ");
    append_list(text, allow);
    buffer_append_text(text, json_array_size(deny) ? "; but not: " : "");
    append_list(text, deny);
    buffer_append_text(
        text, json_has_text(allow, "*") ? ". A lone * is every public host and TCP port." : ".");
    buffer_append_text(
        text, " A host without a port means ports 80 and 443. Only the user can allow more.");
}

char *network_describe(const json_t *network)
{
    AUTO_BUFFER struct buffer text = {0};
    append_description(&text, network);
    return text.failed ? NULL : strndup((const char *)text.data, text.size);
}

static json_t *destination_of(const json_t *entry)
{
    const char *host = json_text_at(entry, "host") ?: "";
    long long port = json_integer_at(entry, "port", 0);
    return port ? json_sprintf("%s:%lld", host, port) : json_string(host);
}

/* The daemon's times are compared with each other only, since its clock may not be ours. */
static json_t *take_new_denials(struct sandbox *sandbox, const json_t *log)
{
    json_t *denied = json_array(), *entry;
    struct time_text reported = sandbox->last_denial;
    size_t index;
    json_array_foreach(json_object_get(log, "entries"), index, entry) {
        const char *time = json_text_at(entry, "last_at") ?: "";
        if (!text_equal(json_text_at(entry, "outcome") ?: "", "denied") ||
            strcmp(time, reported.text) <= 0)
            continue;
        json_array_insert_new(denied, 0, destination_of(entry));
        if (strcmp(time, sandbox->last_denial.text) > 0)
            snprintf(sandbox->last_denial.text, sizeof sandbox->last_denial.text, "%s", time);
    }
    return denied;
}

void network_report_denials(struct sandbox *sandbox, struct buffer *text)
{
    AUTO_JSON json_t *log = NULL, *network = NULL;
    error_free(
        client_call(sandbox->client, "GET", NULL, &log, "/v1/vms/%s/network/log", sandbox->vm));
    AUTO_JSON json_t *denied = take_new_denials(sandbox, log);
    if (!json_array_size(denied))
        return;
    error_free(
        client_call(sandbox->client, "GET", NULL, &network, "/v1/vms/%s/network", sandbox->vm));
    buffer_append_text(text, "[the network has denied ");
    append_list(text, denied);
    buffer_append_text(text, network ? ". " : "");
    if (network)
        append_description(text, network);
    buffer_append_text(text, "]\n");
}
