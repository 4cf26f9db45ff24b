#include "api/daemon/model/headers.h"

#include <ctype.h>
#include <strings.h>

#include "api/daemon/model/network_entry.h"
#include "base/text.h"
#include "gateway/protocol/allowlist.h"

const struct field header_fields[] = {
    {"host", FIELD_TEXT, 1, LIMIT_PATH_BYTES, .required = true, .tidy = network_entry_tidy},
    {"name", FIELD_TEXT, 1, LIMIT_HEADER_NAME_BYTES, .required = true},
    {"value", FIELD_TEXT, 0, LIMIT_HEADER_VALUE_BYTES, .required = true},
    {0},
};

/* These say where a request goes and where it ends, or keep its response readable for scrubbing. */
static const char *const gateways_own[] = {
    "Accept-Charset",
    "Accept-Encoding",
    "Connection",
    "Content-Length",
    "Expect",
    "Host",
    "Keep-Alive",
    "Max-Forwards",
    "Proxy-Connection",
    "Sec-WebSocket-Extensions",
    "TE",
    "Trailer",
    "Transfer-Encoding",
    "Upgrade",
};

static struct error *check_name(const char *name)
{
    /* Servers in the style of CGI cannot tell "_" from "-". */
    char plain[LIMIT_HEADER_NAME_BYTES + 1] = "";
    for (size_t i = 0; name[i] && i < LIMIT_HEADER_NAME_BYTES; i++) {
        if (!isalnum((uint8_t)name[i]) && !strchr("!#$%&'*+-.^_`|~", name[i]))
            return error_input("invalid_field",
                               "the name of a header cannot have the character at byte %zu", i + 1);
        plain[i] = (char)(name[i] == '_' ? '-' : name[i]);
    }
    for (size_t i = 0; i < ARRAY_SIZE(gateways_own); i++)
        if (strcasecmp(plain, gateways_own[i]) == 0)
            return error_input("invalid_field", "only the gateway can set the header \"%s\"", name);
    return NULL;
}

static struct error *check_header(const json_t *header)
{
    const char *name = json_text_at(header, "name"), *value = json_text_at(header, "value");
    TRY(entry_parse_secret_host(json_text_at(header, "host"), &(struct entry){0}));
    TRY(check_name(name));
    for (size_t i = 0; value[i]; i++)
        if (iscntrl((uint8_t)value[i]) && value[i] != '\t')
            return error_input("invalid_field",
                               "the value of \"%s\" has a newline or another control character at "
                               "byte %zu",
                               name, i + 1);
    return NULL;
}

struct error *headers_check(const json_t *headers)
{
    for (size_t i = 0; i < json_array_size(headers); i++)
        TRY(error_wrap(check_header(json_array_get(headers, i)), "\"headers[%zu]\"", i));
    return NULL;
}

struct reference {
    struct secret_id name; /* empty if what stands there is no name of a secret */
    const char *start, *end;
};

/* The first in `text`, or false. */
static bool find_reference(const char *text, struct reference *found)
{
    *found = (struct reference){.start = strstr(text, HEADER_SECRET_PREFIX)};
    if (!found->start)
        return false;
    const char *name = found->start + strlen(HEADER_SECRET_PREFIX);
    size_t length = strcspn(name, "}");
    found->end = name + length + (name[length] != '\0');
    if (name[length] && length < sizeof found->name.text)
        memcpy(found->name.text, name, length);
    if (!secret_id_is_valid(found->name.text))
        found->name.text[0] = '\0';
    return true;
}

static struct error *find_ids(const char *value, const char *author, const json_t *granted,
                              json_t *ids)
{
    for (struct reference found; find_reference(value, &found); value = found.end) {
        const char *name = found.name.text;
        struct secret_id own = secret_id_of(author, name);
        const char *id = json_has_text(granted, own.text) ? own.text : name;
        if (!*name)
            return error_input("invalid_field",
                               "a secret is named as in \"" HEADER_SECRET_PREFIX "NAME}\"");
        if (!json_has_text(granted, id))
            return error_input("invalid_field", "the secret \"%s\" must be in \"secrets\" too",
                               name);
        TRY(json_put(ids, name, json_string(id)));
    }
    return NULL;
}

struct error *headers_resolve(const json_t *asked, const char *author, const json_t *granted,
                              json_t **headers)
{
    AUTO_JSON json_t *all = json_array();
    for (size_t i = 0; i < json_array_size(asked); i++) {
        AUTO_JSON json_t *header = json_copy(json_array_get(asked, i)), *ids = json_object();
        TRY(json_put(header, "secrets", json_incref(ids)));
        TRY(error_wrap(find_ids(json_text_at(header, "value"), author, granted, ids),
                       "\"headers[%zu]\"", i));
        if (*author)
            TRY(json_put(header, "owner", json_string(author)));
        if (json_array_append(all, header) < 0)
            return error_no_memory();
    }
    *headers = TAKE(all);
    return NULL;
}

/* Only its owner may choose where a secret goes. */
static bool follows_header(const struct secret *secret, const json_t *header)
{
    return !json_array_size(secret->settings.hosts) &&
           text_equal(secret->owner, json_text_at(header, "owner") ?: "");
}

struct error *header_check_secret(const json_t *header, const struct secret *secret)
{
    const char *host = json_text_at(header, "host");
    AUTO_FREE struct allowlist *hosts = NULL;
    struct entry entry;
    TRY(entry_parse_secret_host(host, &entry));
    TRY(allowlist_parse(secret->settings.hosts, &hosts));
    /* For a secret, no port means every port. */
    for (struct entry *each = hosts->entries; each < hosts->entries + hosts->count; each++) {
        each->last_port = each->first_port ? each->last_port : UINT16_MAX;
        each->first_port = each->first_port ?: 1;
    }
    if (follows_header(secret, header) || allowlist_covers_secret_host(hosts, &entry))
        return NULL;
    return error_input("over_ceiling", "the secret \"%s\" may not be sent to \"%s\"", secret->name,
                       host);
}

static json_t *without_value(const json_t *header)
{
    AUTO_JSON json_t *ids = json_array();
    const char *name;
    json_t *id;
    json_object_foreach(json_object_get(header, "secrets"), name, id)
        if (json_array_append(ids, id) < 0)
            return NULL;
    return json_pack("{s:O, s:O, s:O*}", "host", json_object_get(header, "host"), "name",
                     json_object_get(header, "name"), "secrets",
                     json_object_get(header, "secrets") ? ids : NULL);
}

json_t *headers_hide_values(json_t *policy)
{
    const json_t *headers = json_object_get(policy, "headers");
    if (!headers)
        return json_incref(policy);
    AUTO_JSON json_t *copy = json_copy(policy), *shown = json_array();
    for (size_t i = 0; i < json_array_size(headers); i++)
        if (json_array_append_new(shown, without_value(json_array_get(headers, i))) < 0)
            return NULL;
    return json_object_set(copy, "headers", shown) < 0 ? NULL : TAKE(copy);
}

/* All zeros if it has been deleted, or the VM no longer has it. */
static struct secret find_secret(const json_t *secrets, const char *id)
{
    for (size_t i = 0; id && i < json_array_size(secrets); i++) {
        struct secret secret = secret_from_stored(json_array_get(secrets, i));
        if (text_equal(secret_id_of(secret.owner, secret.name).text, id))
            return secret;
    }
    return (struct secret){0};
}

/* `new_hosts` collects, by a secret's id, the hosts that it follows headers to. */
static struct error *prepare(const json_t *header, const json_t *secrets, json_t *new_hosts,
                             json_t *prepared)
{
    const char *rest = json_text_at(header, "value");
    json_t *host = json_object_get(header, "host");
    AUTO_BUFFER struct buffer value = {0};
    AUTO_JSON json_t *needs = json_object();
    for (struct reference found; find_reference(rest, &found); rest = found.end) {
        const char *id = json_text_at(json_object_get(header, "secrets"), found.name.text);
        struct secret secret = find_secret(secrets, id);
        buffer_append(&value, rest, (size_t)(found.start - rest));
        buffer_append_text(&value, secret.placeholder ?: "");
        TRY(json_put(needs, found.name.text, json_string(secret.placeholder ?: "")));
        if (!secret.stored || !follows_header(&secret, header))
            continue;
        if (!json_object_get(new_hosts, id))
            TRY(json_put(new_hosts, id, json_array()));
        json_t *hosts = json_object_get(new_hosts, id);
        if (!json_has_text(hosts, json_string_value(host)) && json_array_append(hosts, host) < 0)
            return error_no_memory();
    }
    buffer_append(&value, rest, strlen(rest) + 1);
    json_t *item =
        json_pack("{s:O*, s:[O], s:O, s:s, s:O}", "owner", json_object_get(header, "owner"),
                  "hosts", host, "name", json_object_get(header, "name"), "value",
                  value.failed ? NULL : (const char *)value.data, "needs", needs);
    return json_array_append_new(prepared, item) < 0 ? error_no_memory() : NULL;
}

struct error *headers_for_gateway(const json_t *headers, json_t *secrets, json_t **prepared)
{
    AUTO_JSON json_t *all = json_array(), *new_hosts = json_object();
    for (size_t i = 0; i < json_array_size(headers); i++)
        TRY(prepare(json_array_get(headers, i), secrets, new_hosts, all));
    const char *id;
    json_t *hosts;
    json_object_foreach(new_hosts, id, hosts)
        TRY(json_put(find_secret(secrets, id).stored, "hosts", json_incref(hosts)));
    *prepared = TAKE(all);
    return NULL;
}
