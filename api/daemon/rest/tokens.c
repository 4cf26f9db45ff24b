/* The routes about tokens. */
#include "api/daemon/service/tokens.h"
#include "api/daemon/model/network_entry.h"
#include "api/daemon/rest/endpoints.h"
#include "api/daemon/rest/page.h"
#include "base/text.h"

static json_t *json_from_usage(const struct token_usage *usage)
{
    return json_pack(
        "{s:I, s:I, s:I, s:I, s:f, s:f, s:I, s:I, s:I, s:I, s:I}", "vms", (json_int_t)usage->vms,
        "vcpus", (json_int_t)usage->vcpus, "memory_mib", (json_int_t)usage->memory_mib, "disk_mib",
        (json_int_t)usage->disk_mib, "vcpu_seconds", (double)usage->vcpu_ms / 1000,
        "memory_mib_seconds", (double)usage->memory_mib_ms / 1000, "requests",
        (json_int_t)usage->traffic.requests, "bytes_received",
        (json_int_t)usage->traffic.bytes_received, "bytes_sent",
        (json_int_t)usage->traffic.bytes_sent, "snapshot_bytes", (json_int_t)usage->snapshot_bytes,
        "image_bytes", (json_int_t)usage->image_bytes);
}

static json_t *json_from_token(const struct token_info *info)
{
    const struct token_record *record = &info->record;
    AUTO_JSON json_t *shown = json_pack(
        "{s:s, s:s, s:o, s:o, s:o}", "id", record->principal.id.text, "state",
        token_state_names[record->state], "created_at", json_from_time(record->created_ms),
        "expires_at", json_from_time(record->expires_ms), "usage", json_from_usage(&info->usage));
    return json_object_update(shown, record->principal.terms) < 0 ? NULL : TAKE(shown);
}

static const struct field ceiling_fields[] = {
    {"images", FIELD_TEXTS, 0, LIMIT_TOKEN_LIST_BYTES},
    {"hosts", FIELD_TEXTS, 0, LIMIT_TOKEN_LIST_BYTES, .tidy = network_entry_tidy},
    {"secrets", FIELD_TEXTS, 0, LIMIT_TOKEN_LIST_BYTES},
    {0},
};

static const struct field create_fields[] = {
    {"name", FIELD_NAME},
    {"scopes", FIELD_TEXTS, 0, LIMIT_TOKEN_LIST_BYTES},
    {"ttl_s", FIELD_INTEGER, 1, LIMIT_TTL_S},
    {"vm", FIELD_TEXT, 1, LIMIT_PATH_BYTES},
    {"snapshots", FIELD_TEXTS, 0, LIMIT_TOKEN_LIST_BYTES},
    {"approves", FIELD_TEXTS, 1, LIMIT_TOKEN_LIST_BYTES},
    {"quota", FIELD_OBJECT, .members = quota_fields},
    {"ceilings", FIELD_OBJECT, .members = ceiling_fields},
    {"limits", FIELD_OBJECT, .members = vm_limits_fields},
    RULES_FIELD,
    {"end_vms", FIELD_BOOLEAN},
    {0},
};

static struct error *create_token(struct request *request)
{
    AUTO_TOKEN_INFO struct token_info info = {0};
    AUTO_FREE char *text = NULL;
    AUTO_JSON json_t *terms = json_copy(request->body);
    json_object_del(terms, "ttl_s");
    TRY(service_create_token(&request->caller, terms,
                             json_integer_at(request->body, "ttl_s", DEFAULT_TOKEN_TTL_S), &info,
                             &text));
    AUTO_JSON json_t *shown = json_from_token(&info);
    TRY(json_put(shown, "token", json_string(text)));
    return respond_credential(request, TAKE(shown));
}

const struct endpoint endpoint_create_token = {create_token, .body = create_fields};

static struct error *next_token(struct request *request, const char *after, json_t **item)
{
    AUTO_TOKEN_INFO struct token_info info = {0};
    TRY(service_next_token(&request->caller, after, &info));
    return info.record.principal.terms ? page_set_item(item, json_from_token(&info)) : NULL;
}

static struct error *list_tokens(struct request *request)
{
    return respond_page(request, "tokens", "id", next_token);
}

const struct endpoint endpoint_list_tokens = {list_tokens, .query = page_query};

static struct error *get_token(struct request *request)
{
    AUTO_TOKEN_INFO struct token_info info = {0};
    TRY(service_get_token(&request->caller, request->parameters[0], &info));
    return respond_json(request, json_from_token(&info));
}

const struct endpoint endpoint_get_token = {get_token};

static struct error *get_own_token(struct request *request)
{
    AUTO_TOKEN_INFO struct token_info info = {0};
    TRY(service_get_own_token(&request->caller, &info));
    return respond_json(request, json_from_token(&info));
}

const struct endpoint endpoint_own_token = {get_own_token};

static const struct field change_fields[] = {
    {"ttl_s", FIELD_INTEGER, 1, LIMIT_TTL_S},
    {"quota", FIELD_OBJECT, .members = quota_fields},
    {0},
};

static struct error *change_token(struct request *request)
{
    AUTO_TOKEN_INFO struct token_info info = {0};
    if (!json_object_size(request->body))
        return error_input("missing_field", "\"ttl_s\" or \"quota\" is required");
    TRY(service_change_token(&request->caller, request->parameters[0],
                             json_integer_at(request->body, "ttl_s", 0),
                             json_object_get(request->body, "quota"), &info));
    return respond_json(request, json_from_token(&info));
}

const struct endpoint endpoint_renew_token = {change_token, .body = change_fields};

static struct error *revoke_token(struct request *request)
{
    return service_revoke_token(&request->caller, request->parameters[0]);
}

const struct endpoint endpoint_revoke_token = {revoke_token};

static const struct field narrow_fields[] = {
    {"scopes", FIELD_TEXTS, 1, LIMIT_TOKEN_LIST_BYTES},
    {"ttl_s", FIELD_INTEGER, 1, LIMIT_TTL_S},
    {0},
};

static struct error *read_narrow_scopes(const json_t *names, unsigned *scopes)
{
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (!text_equal(name, "exec") && !text_equal(name, "files"))
            return error_input(
                "invalid_field",
                "a narrow token can have the scopes \"exec\" and \"files\", and not \"%.40s\"",
                name);
        *scopes |= text_equal(name, "exec") ? SCOPE_EXEC : SCOPE_FILES;
    }
    return NULL;
}

static struct error *narrow_token(struct request *request)
{
    struct narrow_token token;
    unsigned scopes = 0;
    TRY(read_narrow_scopes(json_object_get(request->body, "scopes"), &scopes));
    TRY(service_narrow_token(&request->caller, request->vm, scopes,
                             json_integer_at(request->body, "ttl_s", 0), &token));
    return respond_credential(request, json_pack("{s:s}", "token", token.text));
}

const struct endpoint endpoint_narrow_token = {narrow_token, .body = narrow_fields};
