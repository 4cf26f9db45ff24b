#include "api/daemon/service/token_terms.h"

#include <sys/sysinfo.h>

#include "api/daemon/service/vms.h"
#include "api/daemon/store/free_space.h"
#include "api/daemon/store/snapshots.h"
#include "api/daemon/store/tokens.h"
#include "base/text.h"
#include "gateway/protocol/allowlist.h"

static struct error *check_scopes(const json_t *terms)
{
    const json_t *scopes = json_object_get(terms, "scopes");
    for (size_t i = 0; i < json_array_size(scopes); i++) {
        const char *scope = json_string_value(json_array_get(scopes, i));
        const char *const *known = scope_names;
        while (*known && !text_equal(*known, scope))
            known++;
        if (!*known)
            return error_input("invalid_field",
                               "no scope \"%.40s\"; there are vms, exec, files, snapshots, images, "
                               "approve, audit, metrics, ssh, move and all_vms",
                               scope);
    }
    if (json_object_get(terms, "approves") && !json_has_text(scopes, "approve"))
        return error_input("invalid_field", "\"approves\" needs the scope \"approve\"");
    if (json_text_at(terms, "vm") && json_has_text(scopes, "all_vms"))
        return error_input("invalid_field", "give \"vm\" or the scope \"all_vms\", not both");
    return NULL;
}

static struct error *resolve_vm(const struct caller *caller, json_t *terms)
{
    AUTO(vm_release) struct vm *vm = NULL;
    if (!json_text_at(terms, "vm"))
        return NULL;
    TRY(service_find_vm(caller, json_text_at(terms, "vm"), &vm));
    return json_put(terms, "vm", json_string(vm_ref_of(vm)->id.text));
}

static struct error *set_id(json_t *keys, size_t index, const struct id *id)
{
    return json_array_set_new(keys, index, json_string(id->text)) < 0 ? error_no_memory() : NULL;
}

static struct error *resolve_snapshots(const struct caller *caller, json_t *keys)
{
    for (size_t i = 0; i < json_array_size(keys); i++) {
        AUTO_SNAPSHOT struct snapshot snapshot = {0};
        TRY(snapshots_find(caller_store(caller), caller->principal,
                           json_string_value(json_array_get(keys, i)), &snapshot));
        TRY(set_id(keys, i, &snapshot.id));
    }
    return NULL;
}

static struct error *resolve_tokens(const struct caller *caller, json_t *keys)
{
    for (size_t i = 0; i < json_array_size(keys); i++) {
        AUTO_TOKEN_RECORD struct token_record token = {0};
        TRY(token_rows_find(caller_store(caller), json_string_value(json_array_get(keys, i)),
                            &token));
        TRY(set_id(keys, i, &token.principal.id));
    }
    return NULL;
}

/* With these, no one token can use up anything that the others need. */
static struct error *find_default_quota(const struct caller *caller, int64_t quota[QUOTA_COUNT])
{
    const struct settings *settings = caller_settings(caller);
    uint64_t free_bytes = 0, memory_mib = caller_fleet(caller)->jailer.memory_bytes / MIB;
    TRY(space_of_disk(caller_store(caller), &(uint64_t){0}, &free_bytes));
    if (settings->max_memory_mib)
        memory_mib = MIN(memory_mib, settings->max_memory_mib);
    quota[QUOTA_VMS] = (int64_t)howmany(settings->max_vms, 4);
    quota[QUOTA_VCPUS] =
        MAX((int64_t)get_nprocs() * DEFAULT_TOKEN_VCPUS_PER_PROCESSOR, MACHINE_VCPUS_MAX);
    quota[QUOTA_MEMORY_MIB] = (int64_t)(memory_mib / 2);
    quota[QUOTA_DISK_MIB] = (int64_t)(free_bytes / MIB / 2);
    quota[QUOTA_SNAPSHOT_BYTES] = quota[QUOTA_IMAGE_BYTES] = (int64_t)(free_bytes / 8);
    quota[QUOTA_REQUESTS_PER_S] = DEFAULT_REQUESTS_PER_S;
    quota[QUOTA_CONNECTIONS] =
        (int64_t)MIN(caller->service->listener_connections / 4, (size_t)DEFAULT_TOKEN_CONNECTIONS);
    return NULL;
}

struct error *token_terms_fill_quota(const struct caller *caller, json_t *quota, bool all)
{
    int64_t defaults[QUOTA_COUNT] = {0};
    TRY(find_default_quota(caller, defaults));
    for (size_t i = 0; i < QUOTA_COUNT; i++) {
        const json_t *given = json_object_get(quota, quota_fields[i].name);
        if (given ? json_is_null(given) : all)
            TRY(json_put(quota, quota_fields[i].name, json_integer(defaults[i])));
    }
    return NULL;
}

struct error *token_terms_complete(const struct caller *caller, const json_t *asked, json_t **terms)
{
    AUTO_JSON json_t *copy = json_deep_copy(asked);
    AUTO_JSON json_t *new =
        json_pack("{s:n, s:[ssss], s:n, s:[], s:{}, s:{s:[], s:[]}, s:{}, s:[], s:b}", "name",
                  "scopes", "vms", "exec", "files", "snapshots", "vm", "snapshots", "quota",
                  "ceilings", "hosts", "secrets", "limits", "rules", "end_vms", false);
    if (json_object_update_recursive(new, copy) < 0)
        return error_no_memory();
    TRY(token_terms_fill_quota(caller, json_object_get(new, "quota"), true));
    TRY(resolve_vm(caller, new));
    TRY(check_scopes(new));
    TRY(rules_check(json_object_get(new, "rules")));
    AUTO_FREE struct allowlist *hosts = NULL;
    TRY(error_wrap(
        allowlist_parse(json_object_get(json_object_get(new, "ceilings"), "hosts"), &hosts),
        "\"ceilings.hosts\" is read as"));
    TRY(resolve_snapshots(caller, json_object_get(new, "snapshots")));
    TRY(resolve_tokens(caller, json_object_get(new, "approves")));
    *terms = TAKE(new);
    return NULL;
}
