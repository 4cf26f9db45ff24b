#include "api/mcp/sandbox.h"

#include "base/log.h"
#include "base/text.h"

#define START "start"

static void delete_quietly(struct client *client, const char *kind, const char *id)
{
    AUTO(error_free)
    struct error *error = client_call(client, "DELETE", NULL, NULL, "/v1/%s/%s", kind, id);
    if (error && !strstr(error->code, "_not_found"))
        log_line("delete %s: %s", id, error->message);
}

/*
 * Creates the VM, or else a snapshot of it. This is never interrupted, since we would not learn the
 * id of what was created, and could not delete it.
 */
static struct error *create_uninterrupted(struct sandbox *sandbox, const json_t *body,
                                          json_t **created)
{
    int interrupt_fd = client_set_interrupt(sandbox->client, -1);
    struct error *error = sandbox->vm
                              ? client_call(sandbox->client, "POST", body, created,
                                            "/v1/vms/%s/snapshots", sandbox->vm)
                              : client_call(sandbox->client, "POST", body, created, "/v1/vms");
    client_set_interrupt(sandbox->client, interrupt_fd);
    return error;
}

struct error *sandbox_open(struct sandbox *sandbox)
{
    if (sandbox->vm)
        return NULL;
    AUTO_JSON json_t *vm = NULL;
    AUTO_FREE char *name = NULL;
    TRY(error_wrap(create_uninterrupted(sandbox, sandbox->create_body, &vm), "create the sandbox"));
    if (!(sandbox->vm = strdup(json_text_at(vm, "id"))))
        return error_no_memory();
    /* A token without the scope for this can still use the other tools. */
    error_free(sandbox_checkpoint(sandbox, START, &name));
    return NULL;
}

static struct error *exec(struct sandbox *sandbox, const char *shell, json_t *body, json_t **result)
{
    if (shell)
        TRY(json_put(body, "shell", json_incref(json_object_get(sandbox->shells, shell))));
    return client_call(sandbox->client, "POST", body, result, "/v1/vms/%s/exec", sandbox->vm);
}

struct error *sandbox_exec(struct sandbox *sandbox, const char *shell, json_t *body,
                           json_t **result, bool *is_new_shell)
{
    if (!shell || json_object_get(sandbox->shells, shell)) {
        struct error *error = exec(sandbox, shell, body, result);
        if (!shell || !error || !text_after(error->code, "process_"))
            return error;
        error_free(error);
    } else if (json_object_size(sandbox->shells) == SANDBOX_SHELLS_MAX) {
        return error_input("too_large", "there are %d shells; use the name of one again",
                           SANDBOX_SHELLS_MAX);
    }
    AUTO_JSON json_t *opened = NULL;
    TRY(client_call(sandbox->client, "POST", NULL, &opened, "/v1/vms/%s/shells", sandbox->vm));
    if (!sandbox->shells)
        sandbox->shells = json_object();
    TRY(json_put(sandbox->shells, shell, json_incref(json_object_get(opened, "id"))));
    *is_new_shell = true;
    return exec(sandbox, shell, body, result);
}

struct error *sandbox_checkpoint(struct sandbox *sandbox, const char *name, char **given)
{
    AUTO_JSON json_t *body = json_pack("{s:b}", "durable", false), *snapshot = NULL;
    if (!sandbox->checkpoints)
        sandbox->checkpoints = json_object();
    while (!*given || (!name && json_object_get(sandbox->checkpoints, *given))) {
        free(*given);
        if (!(*given = name ? strdup(name) : text_format("checkpoint-%u", ++sandbox->next_number)))
            return error_no_memory();
    }
    const char *replaced = json_text_at(sandbox->checkpoints, *given);
    if (!replaced && json_object_size(sandbox->checkpoints) >= SANDBOX_CHECKPOINTS_MAX)
        return error_input("too_large", "there are %d checkpoints; use the name of one again",
                           SANDBOX_CHECKPOINTS_MAX);
    TRY(create_uninterrupted(sandbox, body, &snapshot));
    if (replaced)
        delete_quietly(sandbox->client, "snapshots", replaced);
    json_object_del(sandbox->checkpoints, *given);
    return json_put(sandbox->checkpoints, *given, json_incref(json_object_get(snapshot, "id")));
}

struct error *sandbox_rewind(struct sandbox *sandbox, const char *name, char **reached)
{
    AUTO_BUFFER struct buffer names = {0};
    const char *each, *latest = NULL;
    json_t *id;
    json_object_foreach(sandbox->checkpoints, each, id) {
        buffer_append_text(&names, latest ? ", " : "");
        buffer_append_text(&names, latest = each);
    }
    if (!latest)
        return error_input("snapshot_not_found", "there is no checkpoint yet");
    if (!(id = json_object_get(sandbox->checkpoints, name ? name : latest)))
        return error_input("snapshot_not_found", "no checkpoint \"%s\"; there are: %.*s", name,
                           (int)names.size, (const char *)names.data);
    AUTO_JSON json_t *body = json_pack("{s:O}", "snapshot", id);
    *reached = strdup(name ? name : latest);
    return body && *reached
               ? client_call(sandbox->client, "POST", body, NULL, "/v1/vms/%s/reset", sandbox->vm)
               : error_no_memory();
}

void sandbox_close(struct sandbox *sandbox)
{
    const char *name;
    json_t *id;
    client_set_interrupt(sandbox->client, -1);
    if (sandbox->vm && sandbox->create_body)
        delete_quietly(sandbox->client, "vms", sandbox->vm);
    json_object_foreach(sandbox->create_body ? NULL : sandbox->shells, name, id)
        error_free(client_call(sandbox->client, "DELETE", NULL, NULL, "/v1/vms/%s/processes/%s",
                               sandbox->vm, json_string_value(id)));
    json_decref(sandbox->shells);
    json_object_foreach(sandbox->checkpoints, name, id)
        delete_quietly(sandbox->client, "snapshots", json_string_value(id));
    json_decref(sandbox->checkpoints);
    free(sandbox->vm);
    free(sandbox->network_text);
}
