/* The routes about secrets. None of them ever answers with a value. */
#include "api/daemon/service/secrets.h"
#include "api/daemon/model/network_entry.h"
#include "api/daemon/rest/endpoints.h"
#include "api/daemon/rest/page.h"

static json_t *json_from_secret(const struct secret *secret)
{
    const struct secret_settings *settings = &secret->settings;
    return json_pack("{s:s, s:s, s:s, s:s, s:s?, s:O, s:O, s:O, s:b, s:O, s:I, s:o, s:o}", "id",
                     secret_id_of(secret->owner, secret->name).text, "name", secret->name, "owner",
                     owner_title(secret->owner), "placeholder", secret->placeholder, "env",
                     settings->env, "hosts", settings->hosts, "methods", settings->methods, "paths",
                     settings->paths, "query", settings->query, "labels", settings->labels,
                     "version", (json_int_t)secret->version, "created_at",
                     json_from_time(secret->created_ms), "updated_at",
                     json_from_time(secret->updated_ms));
}

static struct error *get_secret(struct request *request)
{
    AUTO_SECRET struct secret secret = {0};
    TRY(service_get_secret(&request->caller, request->parameters[0], &secret));
    return respond_json(request, json_from_secret(&secret));
}

const struct endpoint endpoint_get_secret = {get_secret};

static const struct field secret_fields[] = {
    {"value", FIELD_DATA, .required = true},
    {"hosts", FIELD_TEXTS, 1, LIMIT_SECRET_LIST_BYTES, .tidy = network_entry_tidy},
    {"for_headers", FIELD_BOOLEAN},
    {"env", FIELD_TEXT, 1, LIMIT_USER_BYTES},
    {"methods", FIELD_TEXTS, 0, LIMIT_SECRET_LIST_BYTES},
    {"paths", FIELD_TEXTS, 0, LIMIT_SECRET_LIST_BYTES},
    {"query", FIELD_BOOLEAN},
    {"labels", FIELD_MAP, 0, LIMIT_SECRET_LIST_BYTES},
    {"exclusive", FIELD_BOOLEAN},
    {0},
};

static struct error *put_secret(struct request *request)
{
    struct secret_settings settings = secret_settings_from_json(request->body);
    AUTO_SECRET struct secret secret = {0};
    bool is_for_headers = json_true_at(request->body, "for_headers");
    if (!settings.hosts && !is_for_headers)
        return error_input("missing_field", "\"hosts\" is required, or else \"for_headers\"");
    if (settings.hosts && is_for_headers)
        return error_input("invalid_field", "give \"hosts\" or \"for_headers\", not both");
    TRY(service_put_secret(&request->caller, request->parameters[0], &settings,
                           json_true_at(request->body, "exclusive"), &secret));
    return respond_json(request, json_from_secret(&secret));
}

const struct endpoint endpoint_put_secret = {put_secret, .body = secret_fields};

static const struct field change_fields[] = {
    {"value", FIELD_DATA},
    {"labels", FIELD_MAP, 0, LIMIT_SECRET_LIST_BYTES},
    {0},
};

static struct error *change_secret(struct request *request)
{
    struct secret_settings changes = secret_settings_from_json(request->body);
    AUTO_SECRET struct secret secret = {0};
    TRY(service_change_secret(&request->caller, request->parameters[0], &changes, &secret));
    return respond_json(request, json_from_secret(&secret));
}

const struct endpoint endpoint_change_secret = {change_secret, .body = change_fields};

static struct error *delete_secret(struct request *request)
{
    return service_delete_secret(&request->caller, request->parameters[0]);
}

const struct endpoint endpoint_delete_secret = {delete_secret};

static struct error *next_secret(struct request *request, const char *after, json_t **item)
{
    AUTO_SECRET struct secret secret = {0};
    TRY(service_next_secret(&request->caller, after, &secret));
    return secret.stored ? page_set_item(item, json_from_secret(&secret)) : NULL;
}

static struct error *list_secrets(struct request *request)
{
    return respond_page(request, "secrets", "id", next_secret);
}

const struct endpoint endpoint_list_secrets = {list_secrets, .query = page_query};
