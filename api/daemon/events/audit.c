#include "api/daemon/events/audit.h"

#include "api/daemon/events/audit_parties.h"
#include "api/daemon/model/headers.h"
#include "base/text.h"

/* A path that matches no route may come from anybody, so less of it is kept. */
#define UNROUTED_PATH_BYTES 256

const char *const audit_type_names[] = {"call",     "command",    "stream", "rule",
                                        "approval", "connection", "secret", "vm",
                                        "token",    "daemon",     NULL};

static json_t *clip_bytes(const char *text, size_t length)
{
    struct span bytes = {(const uint8_t *)text, MIN(length, AUDIT_VALUE_BYTES)};
    AUTO_JSON json_t *kept = json_from_bytes(bytes, ENCODING_UTF8);
    if (!kept || bytes.size == length)
        return TAKE(kept);
    return json_sprintf("%s [and %zu more bytes]", json_string_value(kept), length - bytes.size);
}

json_t *audit_clip_text(const char *text)
{
    return clip_bytes(text, strlen(text));
}

/* An array or an object that is too long becomes text. */
static json_t *clip(json_t *value)
{
    if (json_is_string(value))
        return clip_bytes(json_string_value(value), json_string_length(value));
    if (!json_is_array(value) && !json_is_object(value))
        return json_incref(value);
    AUTO_FREE char *text = json_dumps(value, JSON_COMPACT);
    if (!text)
        return NULL;
    return strlen(text) <= AUDIT_VALUE_BYTES ? json_incref(value) : audit_clip_text(text);
}

/* Members that hold what a user entrusts to a guest or to the gateway. They are left out. */
static bool is_private(const char *name)
{
    return text_equal(name, "value") || text_equal(name, "build_arg") ||
           text_equal(name, "stdin") || text_equal(name, "data");
}

static json_t *names_of(json_t *map)
{
    AUTO_JSON json_t *names = json_array();
    const char *name;
    json_t *value;
    json_object_foreach(map, name, value)
        json_array_append_new(names, json_string(name));
    return clip(names);
}

static json_t *argument_for_log(const char *name, json_t *value)
{
    if (text_equal(name, "env") && json_is_object(value))
        return names_of(value);
    AUTO_JSON json_t *shown =
        text_equal(name, "network") ? headers_hide_values(value) : json_incref(value);
    return clip(shown);
}

static void add_arguments(json_t *arguments, json_t *fields, const char *unlogged)
{
    const char *name;
    json_t *value;
    AUTO_JSON json_t *shown = headers_hide_values(fields);
    json_object_foreach(shown, name, value) {
        if (!is_private(name) && !(unlogged && text_equal(name, unlogged)))
            json_object_set_new(arguments, name, argument_for_log(name, value));
    }
}

/* How it ended and what it made. Never output or an error's message, which may quote input. */
static void add_result(json_t *details, const struct call_event *event)
{
    static const char *const shown[] = {"exit_code", "signal", "timed_out"};
    const json_t *answer = event->answer;
    for (size_t i = 0; i < ARRAY_SIZE(shown); i++) {
        json_t *value = json_object_get(answer, shown[i]);
        if (json_is_integer(value) || json_is_true(value))
            json_object_set(details, shown[i], value);
    }
    json_object_set(details, "error", json_object_get(json_object_get(answer, "error"), "code"));
    json_object_set(details, "fingerprint", json_object_get(answer, "fingerprint"));
    if (event->status != 201)
        return;
    AUTO_JSON json_t *made = json_array();
    const json_t *vms = json_object_get(answer, "vms");
    json_array_append(made, json_object_get(answer, "id"));
    for (size_t i = 0; i < json_array_size(vms); i++)
        json_array_append(made, json_object_get(json_array_get(vms, i), "id"));
    json_object_set(details, "made", made);
}

static json_t *name_request(const struct api_call *call, size_t path_bytes_max)
{
    const char *path = call->path ? call->path : "";
    struct span shown = {(const uint8_t *)path, strnlen(path, path_bytes_max)};
    return json_pack("{s:I, s:o, s:o}", "request", (json_int_t)call->number, "method",
                     json_from_text(call->method), "path", json_from_bytes(shown, ENCODING_UTF8));
}

/* Passes `details` through. */
static json_t *with_arguments(json_t *details, const struct api_call *call)
{
    AUTO_JSON json_t *arguments = json_object();
    add_arguments(arguments, call->query, NULL);
    add_arguments(arguments, call->body, call->unlogged);
    if (json_object_size(arguments))
        json_object_set(details, "arguments", arguments);
    return details;
}

static json_t *request_details(const struct call_event *event)
{
    json_t *details =
        name_request(event->call, event->route < 0 ? UNROUTED_PATH_BYTES : AUDIT_VALUE_BYTES);
    json_object_update_new(details, json_pack("{s:s, s:s*, s:I}", "listener", event->listener,
                                              "peer", unless_empty(event->peer), "duration_ms",
                                              (json_int_t)(event->duration_us / 1000)));
    add_result(details, event);
    return details;
}

static json_t *call_details(const struct call_event *event)
{
    json_t *details = with_arguments(request_details(event), event->call);
    json_object_set_new(details, "status",
                        event->status ? json_integer(event->status) : json_null());
    return details;
}

static json_t *stream_details(const struct event *event)
{
    json_t *details = request_details(&event->call);
    json_object_update_new(details,
                           json_pack("{s:s, s:I, s:I}", "outcome", event->outcome, "bytes_received",
                                     (json_int_t)event->call.traffic.received, "bytes_sent",
                                     (json_int_t)event->call.traffic.sent));
    return details;
}

static json_t *rule_details(const struct rule_event *event)
{
    return json_pack("{s:s, s:s, s:o, s:s, s:O?}", "outcome", action_names[event->action], "tool",
                     event->tool, "subject", audit_clip_text(event->subject), "rules_of",
                     event->rules_of, "rule", event->rule);
}

static json_t *approval_details(const struct event *event)
{
    const struct approval_event *approval = &event->approval;
    return json_pack("{s:s, s:s, s:s, s:s, s:o, s:s*}", "outcome", event->outcome, "approval",
                     approval->id, "asker", owner_title(principal_owner(approval->asker)), "tool",
                     approval->tool, "subject", audit_clip_text(approval->subject), "reason",
                     event->reason);
}

static json_t *connection_details(const struct connection_event *event)
{
    json_t *details = network_record_to_json(event->record);
    json_object_del(details, "first_at");
    json_object_set_new(details, "count", json_integer((json_int_t)event->count));
    return details;
}

static const char *actor_of(const struct event *event)
{
    if (event->type == EVENT_CONNECTION || event->type == EVENT_CONNECTIONS_UNRECORDED)
        return "guest";
    if (!event->actor)
        return "daemon";
    return event->actor->kind == PRINCIPAL_NOBODY ? NULL
                                                  : owner_title(principal_owner(event->actor));
}

/* What a token's VM does counts for the token, which could else get more shares by forking. */
static const char *party_of(const struct event *event)
{
    if (event->actor && event->actor->kind == PRINCIPAL_NOBODY)
        return AUDIT_PARTY_NOBODY;
    if (event->actor)
        return unless_empty(event->actor->id.text) ?: AUDIT_PARTY_OPERATOR;
    if (event->vm)
        return unless_empty(event->vm->owner.text) ?: event->vm->id.text;
    return AUDIT_PARTY_OPERATOR;
}

/* Takes `details`, which is NULL if making it ran out of memory. */
static void append(struct audit *audit, const char *type, const struct event *event,
                   json_t *details)
{
    const struct vm_ref *vm = event->vm;
    AUTO_JSON json_t *owned = details;
    AUTO_JSON json_t *record = json_pack(
        "{s:s, s:s?, s:s*, s:s*, s:s*, s:s*}", "type", type, "actor", actor_of(event), "actor_name",
        event->actor ? event->actor->name : NULL, "vm", vm ? vm->id.text : NULL, "vm_name",
        vm ? unless_empty(vm->name.text) : NULL, "owner", vm ? owner_title(vm->owner.text) : NULL);
    const struct grant *grant = event->actor ? event->actor->grant : NULL;
    if (grant)
        json_object_update_new(record,
                               json_pack("{s:s, s:s*}", "narrowed", grant_kind_name(grant->kind),
                                         "narrowed_by", unless_empty(grant->source.text)));
    audit_append(audit, party_of(event),
                 json_object_update_missing(record, owned) < 0 ? NULL : record);
}

/* What a client asked for is in the record of its call, so most life-cycle events need none. */
static void receive(void *audit, const struct event *event)
{
    if (event->unrecorded)
        return;
    switch (event->type) {
    case EVENT_CALL:
        return append(audit, "call", event, call_details(&event->call));
    case EVENT_COMMAND:
        return append(
            audit, "command", event,
            with_arguments(name_request(event->call.call, AUDIT_VALUE_BYTES), event->call.call));
    case EVENT_STREAM_END:
        return append(audit, "stream", event, stream_details(event));
    case EVENT_RULE:
        return append(audit, "rule", event, rule_details(&event->rule));
    case EVENT_APPROVAL_ASKED:
    case EVENT_APPROVAL_ENDED:
        return append(audit, "approval", event, approval_details(event));
    case EVENT_CONNECTION:
        return append(
            audit, network_record_uses_secret(event->connection.record) ? "secret" : "connection",
            event, connection_details(&event->connection));
    case EVENT_CONNECTIONS_UNRECORDED:
        return append(audit, "connection", event,
                      json_pack("{s:s, s:I}", "outcome", "too_many", "count",
                                (json_int_t)(event->connection.count & INT64_MAX)));
    case EVENT_VM_STOPPED:
    case EVENT_VM_FAILED:
    case EVENT_VM_DELETED:
        if (event->reason)
            append(audit, "vm", event,
                   json_pack("{s:s, s:s}", "outcome", "ended", "reason", event->reason));
        return;
    case EVENT_VM_SUSPENDED:
        if (event->reason)
            append(audit, "vm", event,
                   json_pack("{s:s, s:s}", "outcome", "suspended", "reason", event->reason));
        return;
    case EVENT_VM_REBOOTED:
        return append(audit, "vm", event, json_pack("{s:s}", "outcome", "rebooted"));
    case EVENT_VM_LEFT:
        return append(audit, "vm", event, json_pack("{s:s}", "outcome", "left"));
    case EVENT_VM_ARRIVED:
        return append(audit, "vm", event, json_pack("{s:s}", "outcome", "arrived"));
    case EVENT_TOKEN_ENDED:
        return append(audit, "token", event, json_pack("{s:s}", "outcome", event->outcome));
    case EVENT_DAEMON:
        return append(
            audit, "daemon", event,
            json_pack("{s:s, s:s}", "outcome", event->outcome, "release", CLOCHE_VERSION));
    default:
        return;
    }
}

struct subscriber audit_subscriber(struct audit *audit)
{
    return (struct subscriber){.receive = receive, .context = audit};
}
