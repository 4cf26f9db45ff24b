#include "api/daemon/routes.h"

#include "api/daemon/routes/endpoints.h"
#include "base/text.h"

#define VMS "/v1/vms/"
#define VM VMS "{vm}"
#define PROCESS VM "/processes/{id}"

const struct route routes[] = {
    {"GET", "/v1/info", &endpoint_info},
    {"GET", "/openapi.yaml", &endpoint_specification},

    {"POST", "/v1/vms", &endpoint_create_vm},
    {"GET", "/v1/vms", &endpoint_list_vms},
    {"GET", VM, &endpoint_get_vm},
    {"PATCH", VM, &endpoint_change_vm},
    {"DELETE", VM, &endpoint_destroy_vm},
    {"POST", VM "/pause", &endpoint_pause},
    {"POST", VM "/resume", &endpoint_resume},
    {"POST", VM "/suspend", &endpoint_suspend},
    {"GET", VM "/console", &endpoint_console},

    {"POST", VM "/exec", &endpoint_exec},
    {"POST", VM "/processes", &endpoint_start_process},
    {"GET", VM "/processes", &endpoint_list_processes},
    {"GET", PROCESS, &endpoint_get_process},
    {"DELETE", PROCESS, &endpoint_delete_process},
    {"GET", PROCESS "/output", &endpoint_process_output},
    {"POST", PROCESS "/stdin", &endpoint_process_stdin},
    {"POST", PROCESS "/signal", &endpoint_signal_process},
    {"POST", PROCESS "/resize", &endpoint_resize_process},
    {"POST", PROCESS "/attach", &endpoint_attach},

    {"PUT", VM "/files", &endpoint_write_file},
    {"GET", VM "/files", &endpoint_read_file},
    {"DELETE", VM "/files", &endpoint_delete_file},
    {"GET", VM "/stat", &endpoint_stat},
    {"GET", VM "/dir", &endpoint_list_directory},
    {"PUT", VM "/archive", &endpoint_write_archive},
    {"GET", VM "/archive", &endpoint_read_archive},
    {"POST", VM "/ports/{port}", &endpoint_connect_port},

    {"GET", VM "/network", &endpoint_get_network},
    {"PUT", VM "/network", &endpoint_put_network},
    {"GET", VM "/network/log", &endpoint_network_log},
    {"GET", "/v1/secrets", &endpoint_list_secrets},
    {"PUT", "/v1/secrets/{name}", &endpoint_put_secret},
    {"GET", "/v1/secrets/{name}", &endpoint_get_secret},
    {"DELETE", "/v1/secrets/{name}", &endpoint_delete_secret},

    {"GET", "/v1/images", &endpoint_list_images},
    {"PUT", "/v1/images/{image}", &endpoint_put_image},
    {"GET", "/v1/images/{image}", &endpoint_get_image},
    {"DELETE", "/v1/images/{image}", &endpoint_delete_image},

    {"POST", VM "/snapshots", &endpoint_take_snapshot},
    {"POST", VM "/reset", &endpoint_reset},
    {"POST", VM "/fork", &endpoint_fork},
    {"GET", "/v1/snapshots", &endpoint_list_snapshots},
    {"GET", "/v1/snapshots/{id}", &endpoint_get_snapshot},
    {"DELETE", "/v1/snapshots/{id}", &endpoint_delete_snapshot},
    {"POST", "/v1/snapshots/{id}/verify", &endpoint_verify_snapshot},
    {"GET", "/v1/snapshots/{id}/archive", &endpoint_export_snapshot},
    {"POST", "/v1/snapshots", &endpoint_import_snapshot},
    {0},
};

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

struct error *route_find(struct request *request, const struct endpoint **endpoint)
{
    AUTO_BUFFER struct buffer allowed = {0};
    for (const struct route *route = routes; route->method; route++) {
        struct span found[REQUEST_PARAMETERS_MAX] = {0};
        if (!matches(route->path, request->path, found))
            continue;
        if (!text_equal(route->method, request->method)) {
            buffer_append_text(&allowed, allowed.size ? ", " : "");
            buffer_append_text(&allowed, route->method);
            continue;
        }
        for (size_t i = 0; i < REQUEST_PARAMETERS_MAX && found[i].size; i++)
            if (!(request->parameters[i] = strndup((const char *)found[i].data, found[i].size)))
                return error_no_memory();
        *endpoint = route->endpoint;
        return NULL;
    }
    if (allowed.size)
        return error_input("method_not_allowed", "%.200s takes %.*s, not %.20s", request->path,
                           (int)allowed.size, (const char *)allowed.data, request->method);
    return error_input("route_not_found", "no route %.200s; GET /openapi.yaml lists them",
                       request->path);
}

struct error *route_handle(const struct endpoint *endpoint, struct request *request)
{
    if (text_after(request->path, VMS))
        TRY(fleet_find(request->fleet, request->parameters[0], &request->vm));
    return endpoint->handle(request);
}
