#include "api/daemon/model/principal.h"

#include "base/text.h"

const char *const scope_names[] = {"vms",   "exec",    "files", "snapshots", "images",  "approve",
                                   "audit", "metrics", "ssh",   "move",      "all_vms", NULL};

const struct field quota_fields[QUOTA_COUNT + 1] = {
    {"vms", FIELD_INTEGER, 0, QUOTA_UNLIMITED, .nullable = true},
    {"vcpus", FIELD_INTEGER, 0, QUOTA_UNLIMITED, .nullable = true},
    {"memory_mib", FIELD_INTEGER, 0, QUOTA_UNLIMITED, .nullable = true},
    {"disk_mib", FIELD_INTEGER, 0, QUOTA_UNLIMITED, .nullable = true},
    {"snapshot_bytes", FIELD_INTEGER, 0, QUOTA_UNLIMITED, .nullable = true},
    {"image_bytes", FIELD_INTEGER, 0, QUOTA_UNLIMITED, .nullable = true},
    {"requests_per_s", FIELD_INTEGER, 1, LIMIT_REQUESTS_PER_S, .nullable = true},
    {"connections", FIELD_INTEGER, 1, LIMIT_HTTP_CONNECTIONS, .nullable = true},
};

const struct principal principal_nobody = {PRINCIPAL_NOBODY};

const struct principal principal_other_host = {PRINCIPAL_NOBODY, .scopes = SCOPE_PEER};

const struct principal principal_operator = {
    .kind = PRINCIPAL_OPERATOR,
    .scopes = ~0U,
    .quota = {[0 ... QUOTA_COUNT - 1] = QUOTA_UNLIMITED},
};

struct error *token_unknown_error(void)
{
    return error_input("invalid_token", "the token is not known here");
}

struct principal principal_of_token(struct id id, json_t *terms)
{
    const json_t *ceilings = json_object_get(terms, "ceilings");
    struct principal token = {
        .kind = PRINCIPAL_TOKEN,
        .id = id,
        .scopes = SCOPE_ANY,
        .terms = terms,
        .name = json_text_at(terms, "name"),
        .vm = json_text_at(terms, "vm"),
        .snapshots = json_object_get(terms, "snapshots"),
        .approves = json_object_get(terms, "approves"),
        .rules = json_object_get(terms, "rules"),
        .ceilings = {json_object_get(ceilings, "images"), json_object_get(ceilings, "hosts"),
                     json_object_get(ceilings, "secrets")},
        .limits = vm_limits_from_json(json_object_get(terms, "limits")),
        .ends_vms = json_true_at(terms, "end_vms"),
    };
    for (unsigned i = 0; scope_names[i]; i++)
        if (json_has_text(json_object_get(terms, "scopes"), scope_names[i]))
            token.scopes |= 1U << i;
    for (size_t i = 0; i < QUOTA_COUNT; i++)
        token.quota[i] =
            json_integer_at(json_object_get(terms, "quota"), quota_fields[i].name, QUOTA_UNLIMITED);
    return token;
}

struct grant principal_default_grant(const struct principal *parent, const struct id *vm)
{
    return (struct grant){GRANT_TOKEN, parent->id, *vm, parent->scopes & SCOPES_OF_GRANTS};
}

struct principal principal_narrowed(const struct principal *parent, const struct grant *grant)
{
    return (struct principal){
        .kind = PRINCIPAL_NARROWED,
        .id = parent->id,
        .grant = grant,
        .scopes = (parent->scopes & grant->scopes & SCOPES_OF_GRANTS) | SCOPE_ANY,
        .name = parent->name,
        .vm = grant->vm.text,
        .rules = parent->rules,
    };
}

bool principal_is_operator(const struct principal *principal)
{
    return principal->kind == PRINCIPAL_OPERATOR;
}

const char *principal_owner(const struct principal *principal)
{
    return principal->kind == PRINCIPAL_NOBODY ? "nobody" : principal->id.text;
}

const char *owner_title(const char *owner)
{
    return *owner ? owner : "operator";
}

bool principal_sees_all(const struct principal *principal)
{
    return principal->scopes & SCOPE_ALL_VMS;
}

bool principal_sees_vm(const struct principal *principal, const struct vm_ref *vm)
{
    if (principal->grant)
        return text_equal(principal->grant->vm.text, vm->id.text);
    return principal_sees_all(principal) ||
           text_equal(vm->owner.text, principal_owner(principal)) ||
           (principal->vm && text_equal(principal->vm, vm->id.text));
}

struct error *principal_check_scopes(const struct principal *principal, unsigned scopes,
                                     const char *what)
{
    if (principal->scopes & scopes)
        return NULL;
    if (scopes & SCOPE_OPERATOR)
        return error_input("operator_only", "%s is for the operator alone", what);
    AUTO_BUFFER struct buffer names = {0};
    for (unsigned i = 0; scope_names[i]; i++) {
        if (!(scopes & 1U << i))
            continue;
        buffer_append_text(&names, names.size ? "\" or \"" : "");
        buffer_append_text(&names, scope_names[i]);
    }
    if (!names.size)
        return error_input("token_required", "%s needs a token", what);
    return error_input("scope_missing", "%s needs the scope \"%.*s\"", what, (int)names.size,
                       (const char *)names.data);
}

struct error *principal_check_grants(const struct principal *principal, unsigned grants,
                                     const char *what)
{
    if (!principal->grant || principal->grant->kind & grants)
        return NULL;
    return error_input("forbidden", "%s is beyond what the %s allows", what,
                       principal->grant->kind & (GRANTS_OF_VM | GRANT_VOLUME)
                           ? "narrow token"
                           : grant_kind_name(principal->grant->kind));
}

struct error *principal_check_quota(const struct principal *principal, enum quota quota,
                                    int64_t wanted)
{
    if (wanted <= principal->quota[quota])
        return NULL;
    return error_input(
        "quota_exceeded",
        "that would make %lld \"%s\", and the token's quota is %lld; the operator can raise it",
        (long long)wanted, quota_fields[quota].name, (long long)principal->quota[quota]);
}
