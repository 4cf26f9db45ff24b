#include "api/cli/build.h"

#include <stdio.h>

#include "api/cli/image_import.h"
#include "api/cli/pipe_thread.h"
#include "api/cli/printable.h"
#include "api/cli/progress.h"
#include "api/cli/session.h"
#include "api/cli/table.h"
#include "api/cli/verbs.h"
#include "api/client/event_reader.h"
#include "base/text.h"

struct attempt {
    const json_t *flags;
    struct progress_line progress; /* until the first event */
    json_t *missing, *image;       /* the events of those types */
};

static struct error *handle_event(void *context, json_t *event)
{
    struct attempt *attempt = context;
    const char *type = json_text_at(event, "type") ?: "";
    const json_t *error = json_object_get(event, "error"), *data = json_object_get(event, "data");
    progress_stop(&attempt->progress);
    if (text_equal(type, "log") && !json_true_at(attempt->flags, "quiet"))
        fwrite(json_string_value(data), 1, json_string_length(data), stderr);
    if (text_equal(type, "missing") && !attempt->missing)
        attempt->missing = json_incref(event);
    if (text_equal(type, "image") && !attempt->image)
        attempt->image = json_incref(event);
    return error ? error_input(json_text_at(error, "code"), "%s", json_text_at(error, "message"))
                 : NULL;
}

static struct error *send_context(struct client *client, struct build_context *context,
                                  json_t *query, struct attempt *attempt)
{
    AUTO_EVENT_READER struct event_reader reader = {handle_event, attempt};
    struct pipe_thread packer = {build_context_pack, context};
    struct transfer transfer = {"POST", .accept = NDJSON, .download = event_reader_take,
                                .download_context = &reader, .query = query};
    TRY(pipe_thread_start(&packer, &transfer));
    progress_start(&attempt->progress, attempt->flags, &transfer);
    struct error *error = client_transfer(client, &transfer, "/v1/builds");
    progress_stop(&attempt->progress);
    TRY(pipe_thread_finish(&packer, error));
    return attempt->image ? NULL : error_host(0, "the daemon broke off before the build's end");
}

/* A variable without a value takes this program's, as with Docker. */
static struct error *spell_out_pairs(json_t *query, const char *name)
{
    AUTO_JSON json_t *pairs = json_array();
    const char *key;
    json_t *value;
    json_object_foreach(json_object_get(query, name), key, value) {
        const char *text = json_string_value(value) ?: getenv(key);
        if (text && json_array_append_new(pairs, json_sprintf("%s=%s", key, text)) < 0)
            return error_input("usage", "the value of %s is not UTF-8", key);
    }
    return json_put(query, name, TAKE(pairs));
}

struct error *build_run(const struct invocation *invocation, int signal_fd,
                        struct build_context *context, json_t *query, json_t **image)
{
    AUTO_JSON json_t *fetched = json_array();
    TRY(spell_out_pairs(query, "build_arg"));
    TRY(spell_out_pairs(query, "label"));
    TRY(spell_out_pairs(query, "base"));
    for (;;) {
        struct attempt attempt = {invocation->flags,
                                  {"Sending the context", "Starting the builder"}};
        AUTO(error_free)
        struct error *error = send_context(invocation->client, context, query, &attempt);
        AUTO_JSON json_t *missing = attempt.missing, *built = attempt.image;
        if (!error) {
            json_object_del(built, "type");
            *image = TAKE(built);
            return NULL;
        }
        /* Before any event, the image that is lacking is the builder's own. */
        const char *name = json_text_at(missing, "image") ?: "docker";
        if (!text_equal(error->code, "image_not_found") || json_has_text(fetched, name))
            return TAKE(error);
        TRY(image_fetch(invocation->client, invocation->flags, signal_fd, name));
        if (json_array_append_new(fetched, json_string(name)) < 0)
            return error_no_memory();
    }
}

static const struct flag build_flags[] = {
    {"tag", 't', FLAG_TEXT, "NAME", "the image's name", "name"},
    {"file", 'f', FLAG_TEXT, "FILE", "the Dockerfile, or - (default: DIR/Dockerfile)"},
    {"build-arg", 0, FLAG_ENV, "KEY[=VALUE]", "set an ARG, or pass yours on; repeatable",
     "build_arg"},
    {"label", 0, FLAG_LABELS, "KEY=VALUE", "set a label of the image; repeatable", "label"},
    {"target", 0, FLAG_TEXT, "STAGE", "stop at this stage", "target"},
    {"no-cache", 0, FLAG_SWITCH, NULL, "run every step again", "no_cache"},
    {"allow", 0, FLAG_LIST, "HOST", "let the steps reach this host; repeatable", "allow"},
    {"cpus", 0, FLAG_NUMBER, "N", "of the builder VM", "vcpus"},
    {"memory", 'm', FLAG_MIB, "SIZE", "of the builder VM", "memory_mib"},
    {"disk", 0, FLAG_MIB, "SIZE", "of the builder VM", "disk_mib"},
    {"quiet", 'q', FLAG_SWITCH, NULL, "show no log"},
    {0},
};

static struct error *build_and_print(struct invocation *invocation, int signal_fd,
                                     struct build_context *context)
{
    AUTO_JSON json_t *query = json_object(), *image = NULL;
    TRY(flags_to_fields(invocation, build_flags, query));
    client_set_interrupt(invocation->client, signal_fd);
    TRY(build_run(invocation, signal_fd, context, query, &image));
    if (json_true_at(invocation->flags, "json"))
        print_json(image);
    else
        puts(json_text_at(image, "name"));
    return NULL;
}

static struct error *build(struct invocation *invocation)
{
    AUTO_BUILD_CONTEXT struct build_context context = {0};
    AUTO_CLOSE int signal_fd = -1;
    if (!json_text_at(invocation->flags, "tag"))
        return error_input("usage", "give the image a name, with -t NAME");
    TRY(build_context_open(&context, invocation->operands[0],
                           json_text_at(invocation->flags, "file"), NULL));
    TRY(session_catch_signals(&signal_fd));
    return session_signal_to_exit_code(
        invocation, signal_fd, printable_error(build_and_print(invocation, signal_fd, &context)));
}

const struct verb verb_build = {
    .name = "build",
    .operands = "DIR",
    .summary = "Make an image from a Dockerfile, and print its name",
    .details = "BuildKit runs in a VM. A base image that the daemon lacks is pulled first.",
    .examples =
        "cloche build -t task .\n"
        "cloche build -t task --allow deb.example.com --build-arg VERSION=2 -f ci/Dockerfile .",
    .flags = {build_flags, registry_flags, json_flags, client_flags},
    .min_operands = 1,
    .max_operands = 1,
    .run = build,
};
