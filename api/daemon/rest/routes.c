#include "api/daemon/rest/routes.h"

#include <stdio.h>

#include "api/daemon/rest/endpoints.h"
#include "api/daemon/service/events.h"
#include "api/daemon/service/vms.h"
#include "base/text.h"

#define VM "/v1/vms/{vm}"
#define PROCESS VM "/processes/{id}"
#define VOLUME "/v1/volumes/{name}"

const struct route routes[] = {
    {"GET", "/v1/info", &endpoint_info, SCOPE_ANY, GRANTS_OF_VM},
    {"GET", "/healthz", &endpoint_health, NO_TOKEN_NEEDED},
    {"GET", "/openapi.yaml", &endpoint_specification, SCOPE_ANY, GRANTS_OF_VM},
    {"GET", "/metrics", &endpoint_metrics, SCOPE_METRICS},
    {"GET", "/v1/inventory", &endpoint_inventory, SCOPE_AUDIT},
    {"GET", "/v1/audit", &endpoint_audit, SCOPE_AUDIT},
    {"GET", "/v1/usage", &endpoint_usage, SCOPES_USING_VMS},
    {"GET", "/v1/events", &endpoint_events, EVENTS_SCOPES},

    {"POST", "/v1/vms", &endpoint_create_vm, SCOPE_VMS},
    {"GET", "/v1/vms", &endpoint_list_vms, SCOPES_USING_VMS, GRANTS_OF_VM},
    {"GET", VM, &endpoint_get_vm, SCOPES_USING_VMS, GRANTS_OF_VM},
    {"PATCH", VM, &endpoint_change_vm, SCOPE_VMS},
    {"DELETE", VM, &endpoint_delete_vm, SCOPE_VMS},
    {"POST", VM "/pause", &endpoint_pause, SCOPE_VMS},
    {"POST", VM "/resume", &endpoint_resume, SCOPE_VMS},
    {"POST", VM "/suspend", &endpoint_suspend, SCOPE_VMS},
    {"POST", VM "/stop", &endpoint_stop, SCOPE_VMS},
    {"POST", VM "/start", &endpoint_start, SCOPE_VMS},
    {"POST", VM "/reboot", &endpoint_reboot, SCOPE_VMS},
    {"POST", VM "/commit", &endpoint_commit, SCOPE_IMAGES},
    {"POST", VM "/move", &endpoint_move_vm, SCOPE_MOVE},
    {"GET", VM "/stats", &endpoint_stats, SCOPES_USING_VMS, GRANTS_OF_VM},
    {"GET", VM "/console", &endpoint_console, SCOPE_VMS | SCOPE_EXEC, GRANTS_OF_VM},

    {"POST", VM "/exec", &endpoint_exec, SCOPE_EXEC, GRANTS_OF_VM},
    {"POST", VM "/shells", &endpoint_open_shell, SCOPE_EXEC, GRANTS_OF_VM},
    {"POST", VM "/processes", &endpoint_start_process, SCOPE_EXEC, GRANTS_OF_VM},
    {"GET", VM "/processes", &endpoint_list_processes, SCOPE_EXEC, GRANTS_OF_VM},
    {"GET", PROCESS, &endpoint_get_process, SCOPE_EXEC, GRANTS_OF_VM},
    {"DELETE", PROCESS, &endpoint_delete_process, SCOPE_EXEC, GRANTS_OF_VM},
    {"GET", PROCESS "/output", &endpoint_process_output, SCOPE_EXEC, GRANTS_OF_VM},
    {"POST", PROCESS "/stdin", &endpoint_process_stdin, SCOPE_EXEC, GRANTS_OF_VM},
    {"PUT", PROCESS "/stdin", &endpoint_stream_stdin, SCOPE_EXEC, GRANTS_OF_VM},
    {"POST", PROCESS "/signal", &endpoint_signal_process, SCOPE_EXEC, GRANTS_OF_VM},
    {"POST", PROCESS "/resize", &endpoint_resize_process, SCOPE_EXEC, GRANTS_OF_VM},
    {"POST", PROCESS "/attach", &endpoint_attach, SCOPE_EXEC, GRANTS_OF_VM},

    {"PUT", VM "/files", &endpoint_write_file, SCOPE_FILES, GRANTS_OF_VM | GRANT_WRITE},
    {"GET", VM "/files", &endpoint_read_file, SCOPE_FILES, GRANTS_OF_VM | GRANT_READ},
    {"DELETE", VM "/files", &endpoint_delete_file, SCOPE_FILES, GRANTS_OF_VM},
    {"GET", VM "/stat", &endpoint_stat, SCOPE_FILES, GRANTS_OF_VM | GRANTS_OF_FILE},
    {"GET", VM "/dir", &endpoint_list_directory, SCOPE_FILES, GRANTS_OF_VM},
    {"PATCH", VM "/files", &endpoint_write_in_place, SCOPE_FILES, GRANTS_OF_VM},
    {"PATCH", VM "/stat", &endpoint_change_entry, SCOPE_FILES, GRANTS_OF_VM},
    {"POST", VM "/dir", &endpoint_make_directory, SCOPE_FILES, GRANTS_OF_VM},
    {"POST", VM "/rename", &endpoint_rename_file, SCOPE_FILES, GRANTS_OF_VM},
    {"POST", VM "/links", &endpoint_make_link, SCOPE_FILES, GRANTS_OF_VM},
    {"POST", VM "/watches", &endpoint_watch, SCOPE_FILES, GRANTS_OF_VM},
    {"POST", VM "/watches/{id}/events", &endpoint_take_changes, SCOPE_FILES, GRANTS_OF_VM},
    {"DELETE", VM "/watches/{id}", &endpoint_unwatch, SCOPE_FILES, GRANTS_OF_VM},
    {"PUT", VM "/archive", &endpoint_write_archive, SCOPE_FILES, GRANTS_OF_VM},
    {"GET", VM "/archive", &endpoint_read_archive, SCOPE_FILES, GRANTS_OF_VM},
    {"POST", VM "/ports/{port}", &endpoint_connect_port, SCOPE_EXEC, GRANTS_OF_VM | GRANT_SHARE},

    {"POST", VM "/tokens", &endpoint_narrow_token, SCOPES_OF_GRANTS},
    {"POST", VM "/shares", &endpoint_share_ports, SCOPE_EXEC},
    {"GET", VM "/shares", &endpoint_list_shares, SCOPE_EXEC},
    {"DELETE", VM "/shares/{id}", &endpoint_revoke_share, SCOPE_EXEC},
    {"POST", "/v1/front", &endpoint_become_front, NO_TOKEN_NEEDED},
    {"POST", "/v1/signatures", &endpoint_redeem_signature, NO_TOKEN_NEEDED},
    {"GET", "/v1/ssh-keys", &endpoint_list_ssh_keys, SCOPE_EXEC},
    {"PUT", "/v1/ssh-keys/{name}", &endpoint_put_ssh_key, SCOPE_EXEC},
    {"DELETE", "/v1/ssh-keys/{name}", &endpoint_delete_ssh_key, SCOPE_EXEC},
    {"POST", "/v1/ssh-logins", &endpoint_ssh_login, SCOPE_SSH},

    {"GET", VM "/network", &endpoint_get_network, SCOPE_VMS},
    {"PUT", VM "/network", &endpoint_put_network, SCOPE_VMS},
    {"GET", VM "/network/log", &endpoint_network_log, SCOPE_VMS},
    {"GET", "/v1/secrets", &endpoint_list_secrets, SCOPE_VMS},
    {"PUT", "/v1/secrets/{name}", &endpoint_put_secret, SCOPE_VMS},
    {"GET", "/v1/secrets/{name}", &endpoint_get_secret, SCOPE_VMS},
    {"PATCH", "/v1/secrets/{name}", &endpoint_change_secret, SCOPE_VMS},
    {"DELETE", "/v1/secrets/{name}", &endpoint_delete_secret, SCOPE_VMS},

    {"GET", "/v1/images", &endpoint_list_images, SCOPE_VMS | SCOPE_IMAGES},
    {"POST", "/v1/images", &endpoint_post_image, SCOPE_IMAGES},
    {"PUT", "/v1/images/{image}", &endpoint_put_image, SCOPE_IMAGES},
    {"GET", "/v1/images/{image}", &endpoint_get_image, SCOPE_VMS | SCOPE_IMAGES},
    {"DELETE", "/v1/images/{image}", &endpoint_delete_image, SCOPE_IMAGES},
    {"POST", "/v1/builds", &endpoint_build, SCOPE_IMAGES},
    {"POST", VM "/images", &endpoint_load_image, SCOPE_EXEC},

    {"GET", "/v1/volumes", &endpoint_list_volumes, SCOPE_VMS},
    {"PUT", VOLUME, &endpoint_put_volume, SCOPE_VMS},
    {"GET", VOLUME, &endpoint_get_volume, SCOPE_VMS},
    {"DELETE", VOLUME, &endpoint_delete_volume, SCOPE_VMS},
    {"POST", VOLUME "/tokens", &endpoint_narrow_to_volume, SCOPE_FILES},
    {"PUT", VOLUME "/files", &endpoint_write_volume_file, SCOPE_FILES, GRANT_VOLUME},
    {"GET", VOLUME "/files", &endpoint_read_volume_file, SCOPE_FILES, GRANT_VOLUME},
    {"DELETE", VOLUME "/files", &endpoint_delete_volume_file, SCOPE_FILES, GRANT_VOLUME},
    {"GET", VOLUME "/stat", &endpoint_stat_in_volume, SCOPE_FILES, GRANT_VOLUME},
    {"PATCH", VOLUME "/stat", &endpoint_change_volume_entry, SCOPE_FILES, GRANT_VOLUME},
    {"GET", VOLUME "/dir", &endpoint_list_volume_directory, SCOPE_FILES, GRANT_VOLUME},
    {"POST", VOLUME "/dir", &endpoint_make_volume_directory, SCOPE_FILES, GRANT_VOLUME},
    {"GET", "/v1/storage", &endpoint_storage, SCOPE_OPERATOR},
    {"POST", "/v1/storage/prune", &endpoint_prune, SCOPE_OPERATOR},

    {"POST", VM "/snapshots", &endpoint_take_snapshot, SCOPE_SNAPSHOTS},
    {"POST", VM "/reset", &endpoint_reset, SCOPE_SNAPSHOTS},
    {"POST", VM "/fork", &endpoint_fork, SCOPE_VMS},
    {"GET", "/v1/snapshots", &endpoint_list_snapshots, SCOPE_SNAPSHOTS},
    {"GET", "/v1/snapshots/{id}", &endpoint_get_snapshot, SCOPE_SNAPSHOTS},
    {"DELETE", "/v1/snapshots/{id}", &endpoint_delete_snapshot, SCOPE_SNAPSHOTS},
    {"POST", "/v1/snapshots/{id}/verify", &endpoint_verify_snapshot, SCOPE_SNAPSHOTS},
    {"POST", "/v1/snapshots/{id}/publish", &endpoint_publish_snapshot, SCOPE_SNAPSHOTS},
    {"GET", "/v1/snapshots/{id}/archive", &endpoint_export_snapshot, SCOPE_SNAPSHOTS},
    {"POST", "/v1/snapshots", &endpoint_import_snapshot, SCOPE_SNAPSHOTS},

    {"GET", "/v1/hosts", &endpoint_list_hosts, SCOPE_ANY, GRANTS_OF_VM},
    {"DELETE", "/v1/hosts/{id}", &endpoint_forget_host, SCOPE_OPERATOR},
    {"GET", "/v1/hosts/{id}/vms", &endpoint_list_reported_vms, SCOPES_USING_VMS, GRANTS_OF_VM},
    {"POST", "/v1/drain", &endpoint_drain, SCOPE_OPERATOR},
    {"DELETE", "/v1/drain", &endpoint_end_drain, SCOPE_OPERATOR},
    {"POST", "/v1/storage/collect", &endpoint_collect, SCOPE_OPERATOR},
    {"POST", "/v1/peer/{call}", &endpoint_peer, SCOPE_OPERATOR | SCOPE_PEER},

    {"GET", "/v1/token", &endpoint_own_token, SCOPE_ANY},
    {"POST", "/v1/tokens", &endpoint_create_token, SCOPE_OPERATOR},
    {"GET", "/v1/tokens", &endpoint_list_tokens, SCOPE_OPERATOR},
    {"GET", "/v1/tokens/{id}", &endpoint_get_token, SCOPE_OPERATOR},
    {"PATCH", "/v1/tokens/{id}", &endpoint_renew_token, SCOPE_OPERATOR},
    {"DELETE", "/v1/tokens/{id}", &endpoint_revoke_token, SCOPE_OPERATOR},
    {"GET", "/v1/approvals", &endpoint_list_approvals, SCOPE_APPROVE},
    {"GET", "/v1/approvals/{id}", &endpoint_get_approval, SCOPE_APPROVE},
    {"POST", "/v1/approvals/{id}", &endpoint_answer_approval, SCOPE_APPROVE},
    {0},
};

const size_t route_count = ARRAY_SIZE(routes) - 1;
_Static_assert(ARRAY_SIZE(routes) <= METRICS_ROUTES_MAX, "each route has its metrics");

/* On a match, `found` holds what stands in `path` for each pair of braces. */
static bool matches(const char *pattern, const char *path, struct span *found)
{
    while (*pattern) {
        if (*pattern != '{') {
            if (*pattern++ != *path++)
                return false;
            continue;
        }
        /* Only an image's name may have slashes. */
        size_t length = strcspn(path, text_after(pattern, "{image}") ? "" : "/");
        if (!length)
            return false;
        *found++ = (struct span){(const uint8_t *)path, length};
        path += length;
        pattern = strchr(pattern, '}') + 1;
    }
    return !*path;
}

struct route_methods route_methods(const char *path)
{
    struct route_methods methods = {""};
    for (const struct route *route = routes; route->method; route++) {
        size_t length = strlen(methods.text);
        if (matches(route->path, path, (struct span[REQUEST_PARAMETERS_MAX]){0}))
            snprintf(methods.text + length, sizeof methods.text - length, "%s%s%s",
                     length ? ", " : "", route->method,
                     text_equal(route->method, "GET") ? ", HEAD" : "");
    }
    return methods;
}

struct error *route_find(const char *method, const char *path, const struct route **match,
                         char *parameters[static REQUEST_PARAMETERS_MAX])
{
    const char *wanted = text_equal(method, "HEAD") ? "GET" : method;
    for (const struct route *route = routes; route->method; route++) {
        struct span found[REQUEST_PARAMETERS_MAX] = {0};
        if (!text_equal(route->method, wanted) || !matches(route->path, path, found))
            continue;
        for (size_t i = 0; i < REQUEST_PARAMETERS_MAX && found[i].size; i++)
            if (!(parameters[i] = strndup((const char *)found[i].data, found[i].size)))
                return error_no_memory();
        *match = route;
        return NULL;
    }
    struct route_methods allowed = route_methods(path);
    if (allowed.text[0])
        return error_input("method_not_allowed", "%.200s takes %s, not %.20s", path, allowed.text,
                           method);
    return error_input("route_not_found", "no route %.200s; GET /openapi.yaml lists them", path);
}

static struct error *handle_in_volume(const struct endpoint *endpoint, struct request *request)
{
    struct volume_lease *lease = &request->lease;
    if (!text_after(json_text_at(request->query, "path"), "/"))
        return error_input("invalid_field", "a \"path\" in a volume must start with \"/\"");
    TRY(service_lease_volume(&request->caller, request->parameters[0],
                             endpoint->volume == VOLUME_WRITTEN, lease));
    request->vm = vm_retain(lease->vm);
    struct error *outcome = service_outcome_for_volume(lease, endpoint->handle(request));
    /* The audit log names no VM that its reader could never have seen. */
    if (lease->hidden)
        vm_release(TAKE(request->vm));
    return outcome;
}

struct error *route_handle(const struct route *route, struct request *request)
{
    if (route->endpoint->volume)
        return handle_in_volume(route->endpoint, request);
    if (!text_after(route->path, VM))
        return route->endpoint->handle(request);
    TRY(service_find_vm(&request->caller, request->parameters[0], &request->vm));
    return service_outcome_for_vm(request->vm, route->endpoint->handle(request));
}
