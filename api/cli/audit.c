#include "api/cli/quantity.h"
#include "api/cli/records.h"
#include "api/cli/verbs.h"
#include "base/text.h"

static const struct flag audit_flags[] = {
    {"follow", 'f', FLAG_SWITCH, NULL, "go on with new records, until Ctrl-C", "follow"},
    {"vm", 0, FLAG_TEXT, "VM", "only about this VM, which need no longer exist", "vm"},
    {"actor", 0, FLAG_TEXT, "WHO", "only by this token, or operator, guest or daemon", "actor"},
    {"type", 0, FLAG_TEXT, "TYPE",
     "only such as call, command, rule, approval, connection or secret", "type"},
    {"since", 0, FLAG_TEXT, "TIME", "only of the last 1h, say, or since 2030-01-02T15:00:00Z"},
    {"after", 0, FLAG_TEXT, "N", "only after the record with this number", "after"},
    {0},
};

static void print_record(json_t *record)
{
    /* These start the line, or need --json. */
    static const char *const omitted[] = {"seq",        "version", "time",    "type",  "actor",
                                          "actor_name", "vm",      "vm_name", "owner", "last_at",
                                          "listener",   "peer",    "request", NULL};
    AUTO_FREE char *head = text_format(
        "%s %-10s %s %s", json_text_at(record, "time") ?: "-", json_text_at(record, "type") ?: "-",
        json_text_at(record, "actor_name") ?: json_text_at(record, "actor") ?: "-",
        json_text_at(record, "vm_name") ?: json_text_at(record, "vm") ?: "-");
    records_print_line(head, record, omitted);
}

static struct error *add_since(const char *text, json_t *query)
{
    struct timespec moment;
    int64_t ago_ms;
    if (time_from_text(text, &moment))
        ago_ms = MAX(unix_now_ms() - moment.tv_sec * 1000, 0);
    else if (!quantity_milliseconds(text, &ago_ms))
        return error_input(
            "usage", "--since needs a time such as 1h or 2030-01-02T15:00:00Z, not \"%s\"", text);
    return json_put(query, "since_s", json_integer(howmany(ago_ms, 1000)));
}

static struct error *audit(struct invocation *invocation)
{
    AUTO_JSON json_t *query = json_object();
    TRY(flags_to_fields(invocation, audit_flags, query));
    if (json_text_at(invocation->flags, "since"))
        TRY(add_since(json_text_at(invocation->flags, "since"), query));
    return records_print_stream(invocation, "audit", query, print_record);
}

const struct verb verb_audit = {
    .name = "audit",
    .summary = "Print who did what to which VM, and how it ended",
    .examples = "cloche audit --vm task --since 1h\n"
                "cloche audit --follow --since 0 --type approval\n"
                "cloche audit --json > audit.jsonl",
    .flags = {audit_flags, json_flags, client_flags},
    .run = audit,
};
