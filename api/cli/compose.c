/* Real Compose reads and runs the project in the VM: see rootfs/docker/bin/cloche-compose. */
#include <stdio.h>

#include "api/cli/build.h"
#include "api/cli/compose_files.h"
#include "api/cli/image_import.h"
#include "api/cli/printable.h"
#include "api/cli/session.h"
#include "api/cli/table.h"
#include "api/cli/verbs.h"
#include "base/log.h"
#include "base/sha256.h"
#include "base/text.h"

#define DEFAULT_SIZES "{\"vcpus\": 2, \"memory_mib\": 2048, \"disk_mib\": 32768}"

struct project {
    struct invocation *invocation;
    int signal_fd;
    struct compose_files files;
    const char *vm;
    json_t
        *built; /* the daemon's name of each image that was built, by the project's name for it */
};

/* Gives the standard output of a step that reads the project's files. */
static struct error *ask_compose(const struct project *project, const char *step, json_t *env,
                                 json_t **output)
{
    AUTO_JSON json_t *result = NULL;
    AUTO_JSON json_t *request =
        json_pack("{s:[s, s], s:s, s:O*}", "argv", "cloche-compose", step, "cwd",
                  compose_files_directory(&project->files), "env", env);
    if (json_array_extend(json_object_get(request, "argv"), project->files.files) < 0)
        return error_no_memory();
    TRY(client_call(project->invocation->client, "POST", request, &result, "/v1/vms/%s/exec",
                    project->vm));
    fputs(json_text_at(result, "stderr") ?: "", stderr);
    if (json_integer_at(result, "exit_code", -1))
        return error_input(NULL, "Compose cannot read the project. If it lacks a file that lies "
                                 "outside the project's directory, add --copy PATH");
    *output = json_incref(json_object_get(result, "stdout"));
    return NULL;
}

static struct error *choose_variables(const struct project *project, json_t *env)
{
    AUTO_JSON json_t *listed = NULL;
    TRY(ask_compose(project, "variables", NULL, &listed));
    AUTO_FREE char *names = strdup(json_string_value(listed) ?: "");
    for (char *rest = names, *name; (name = strsep(&rest, "\n"));) {
        if (!*name || !getenv(name))
            continue;
        log_line("passing on your $%s, which the project names", name);
        TRY(json_put(env, name, json_from_text(getenv(name))));
    }
    return names ? NULL : error_no_memory();
}

static struct error *make_plan(const struct project *project, json_t **plan)
{
    AUTO_JSON json_t *env = json_object(), *text = NULL;
    TRY(choose_variables(project, env));
    TRY(ask_compose(project, "plan", env, &text));
    *plan = json_loads(json_string_value(text) ?: "", 0, NULL);
    if (!*plan)
        return error_host(0, "Compose's answer is not JSON");
    if (json_text_at(*plan, "refusal"))
        return error_input(NULL, "%s", json_text_at(*plan, "refusal"));
    size_t index;
    json_t *path;
    json_array_foreach(json_object_get(*plan, "paths"), index, path)
        if (!compose_path_is_the_vms(json_string_value(path)))
            TRY(compose_files_check(&project->files, json_string_value(path)));
    return NULL;
}

/* A project's own names are not for the daemon, where others use them too. */
static json_t *private_name(const struct project *project, json_t *settings)
{
    char hash[SHA256_DIGITS + 1];
    AUTO_JSON json_t *facts = json_pack("[O, O]", settings, project->built);
    AUTO_FREE char *text = json_dumps(facts, JSON_SORT_KEYS);
    if (!text)
        return NULL;
    sha256_of(text, strlen(text), hash);
    return json_sprintf("cloche.invalid/built:%.16s", hash);
}

static struct error *build_image(const struct project *project, const char *tag, json_t *settings)
{
    const json_t *flags = project->invocation->flags;
    const char *directory = json_text_at(settings, "context"),
               *file = json_text_at(settings, "file");
    AUTO_BUILD_CONTEXT struct build_context context = {
        .excludes = json_object_get(flags, "exclude"),
        .excludes_top = compose_files_root_of(&project->files, directory),
    };
    AUTO_JSON json_t *image = NULL;
    AUTO_JSON json_t *query = json_pack(
        "{s:o, s:O, s:[], s:O*, s:O*, s:O*, s:b}", "name", private_name(project, settings), "base",
        project->built, "allow", "build_arg", json_object_get(settings, "args"), "label",
        json_object_get(settings, "labels"), "target", json_object_get(settings, "target"),
        "no_cache", json_true_at(settings, "no_cache") || json_true_at(flags, "no-cache"));
    if (!query)
        return error_no_memory();
    json_array_extend(json_object_get(query, "allow"), json_object_get(flags, "allow"));
    json_array_extend(json_object_get(query, "allow"), json_object_get(flags, "build-allow"));
    TRY(compose_files_check(&project->files, directory));
    TRY(compose_files_check(&project->files, file ?: directory));
    TRY(build_context_open(&context, directory, file, json_text_at(settings, "text")));
    TRY(build_run(project->invocation, project->signal_fd, &context, query, &image));
    return json_put(project->built, tag, json_incref(json_object_get(image, "name")));
}

static struct error *supply_image(const struct project *project, json_t *needed)
{
    struct client *client = project->invocation->client;
    const char *tag = json_text_at(needed, "name");
    if (json_is_object(json_object_get(needed, "build")))
        TRY(build_image(project, tag, json_object_get(needed, "build")));
    const char *name = json_text_at(project->built, tag) ?: tag;
    AUTO_JSON json_t *request = json_pack("{s:s, s:s}", "name", name, "tag", tag);
    AUTO(error_free)
    struct error *error =
        client_call(client, "POST", request, NULL, "/v1/vms/%s/images", project->vm);
    if (!error || !text_equal(error->code, "image_not_found"))
        return TAKE(error);
    TRY(image_fetch(client, project->invocation->flags, project->signal_fd, name));
    return client_call(client, "POST", request, NULL, "/v1/vms/%s/images", project->vm);
}

static struct error *start_services(const struct project *project, const json_t *model)
{
    AUTO_FREE char *text = json_dumps(model, JSON_COMPACT);
    int64_t timeout_s = json_integer_at(project->invocation->flags, "wait-timeout", 600);
    AUTO_JSON json_t *request = json_pack(
        "{s:o, s:o}", "cmd", json_sprintf("cloche-compose up %lld >&2", (long long)timeout_s),
        "stdin",
        text ? json_from_bytes((struct span){(const uint8_t *)text, strlen(text)}, ENCODING_BASE64)
             : NULL);
    int exit_code = 0;
    TRY(request ? session_stream(project->invocation->client, project->vm, request,
                                 project->signal_fd, &exit_code)
                : error_no_memory());
    return exit_code ? error_input("not_ready", "the project did not start") : NULL;
}

static struct error *bring_up(const struct project *project)
{
    AUTO_JSON json_t *plan = NULL;
    size_t index;
    json_t *needed;
    TRY(compose_files_copy(&project->files, project->invocation, project->vm));
    TRY(make_plan(project, &plan));
    json_array_foreach(json_object_get(plan, "images"), index, needed)
        TRY(error_wrap(supply_image(project, needed), "the image of \"%s\"",
                       json_text_at(needed, "service")));
    return start_services(project, json_object_get(plan, "model"));
}

/* A signal does not interrupt the create, or the VM would be left behind. */
static struct error *run_in_new_vm(struct project *project)
{
    struct client *client = project->invocation->client;
    AUTO_JSON json_t *request = json_pack("{s:s}", "image", "docker"), *vm = NULL;
    TRY(create_request(project->invocation, request));
    if (!json_object_get(request, "snapshot"))
        json_object_update_missing_new(request, json_loads(DEFAULT_SIZES, 0, NULL));
    else
        json_object_del(request, "image");
    TRY(create_making_image(client, request, project->signal_fd, &vm));
    project->vm = json_text_at(vm, "id");
    client_set_interrupt(client, project->signal_fd);
    struct error *error = bring_up(project);
    client_set_interrupt(client, -1);
    if (error)
        log_error(client_call(client, "DELETE", NULL, NULL, "/v1/vms/%s", project->vm));
    else if (json_true_at(project->invocation->flags, "json"))
        print_json(vm);
    else
        puts(project->vm);
    return error;
}

static struct error *up(struct invocation *invocation)
{
    AUTO_COMPOSE_FILES struct compose_files files = {0};
    AUTO_CLOSE int signal_fd = -1;
    AUTO_JSON json_t *built = json_object();
    TRY(compose_files_find(invocation->flags, &files));
    TRY(session_catch_signals(&signal_fd));
    return session_signal_to_exit_code(invocation, signal_fd,
                                       printable_error(run_in_new_vm(&(struct project){
                                           invocation, signal_fd, files, .built = built})));
}

static const struct flag up_flags[] = {
    {"file", 'f', FLAG_LIST, "FILE", "the Compose file; repeatable (default: compose.yaml)"},
    {"copy", 0, FLAG_LIST, "PATH", "give the VM this too, from outside the project; repeatable"},
    {"exclude", 0, FLAG_LIST, "PATTERN", "leave this out of the copy, such as .git; repeatable"},
    {"build-allow", 0, FLAG_LIST, "HOST", "as --allow, but only for builds; repeatable"},
    {"no-cache", 0, FLAG_SWITCH, NULL, "run every step of the builds again"},
    {"wait-timeout", 0, FLAG_SECONDS, "TIME", "for the services to be healthy (default: 600)"},
    {"detach", 'd', FLAG_SWITCH, NULL, "as without it: the VM always runs on"},
    {"wait", 0, FLAG_SWITCH, NULL, "as without it: it always waits for the services"},
    {"build", 0, FLAG_SWITCH, NULL, "as without it: what has changed is always built"},
    {0},
};

static const struct verb verb_up = {
    .name = "up",
    .summary =
        "Start a Compose project in a new VM, wait until it is healthy, and print the VM's id",
    .details =
        "The project's directory is copied into the VM, which has 2 processors, 2g of memory and\n"
        "32g of disk unless you say otherwise. `cloche rm` ends it.",
    .examples = "cloche compose up --name shop\n"
                "cloche exec --service db shop psql -c 'SELECT 1'",
    .flags = {up_flags, create_flags, policy_flags, registry_flags, json_flags, client_flags},
    .run = up,
};

const struct verb verb_compose = {
    .name = "compose",
    .summary = "Run a Compose project in one VM",
    .examples = "cloche compose up -f compose.yaml --name shop",
    .verbs = (const struct verb *const[]){&verb_up, NULL},
};
