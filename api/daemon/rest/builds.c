/* The routes that make an image from a Dockerfile, and that give one to a VM's Docker engine. */
#include "api/daemon/service/builds.h"
#include "api/daemon/model/network_entry.h"
#include "api/daemon/rest/endpoints.h"
#include "api/daemon/rest/images.h"
#include "api/daemon/service/engine.h"
#include "base/utf8.h"

static const struct field build_query[] = {
    {"name", FIELD_TEXT, 1, LIMIT_IMAGE_NAME_BYTES, .required = true},
    {"file", FIELD_TEXT, 1, LIMIT_PATH_BYTES},
    {"target", FIELD_TEXT, 1, LIMIT_IMAGE_NAME_BYTES},
    {"build_arg", FIELD_TEXTS, 0, LIMIT_ENV_BYTES},
    {"label", FIELD_TEXTS, 0, LIMIT_LABEL_BYTES},
    {"base", FIELD_TEXTS, 0, LIMIT_ENV_BYTES},
    {"no_cache", FIELD_BOOLEAN},
    {"allow", FIELD_TEXTS, 0, LIMIT_TOKEN_LIST_BYTES, .tidy = network_entry_tidy},
    {"vcpus", FIELD_INTEGER, 1, MACHINE_VCPUS_MAX},
    {"memory_mib", FIELD_INTEGER, 256, MACHINE_MEMORY_MAX / MIB},
    {"disk_mib", FIELD_INTEGER, 1, MACHINE_DISK_MAX / MIB},
    {0},
};

static json_t *json_from_built(const struct build_progress *progress)
{
    AUTO_JSON json_t *shown = json_from_image(progress->image);
    return json_object_set_new(shown, "cached", json_boolean(progress->was_cached)) < 0
               ? NULL
               : TAKE(shown);
}

struct build_events {
    struct request *request; /* may be gone by the time of close_events */
    struct build *build;
    struct buffer unsent; /* the beginning of a character */
};

static void emit_log(struct build_events *events, struct span log, bool last, struct buffer *output)
{
    buffer_append(&events->unsent, log.data, log.size);
    struct span whole = buffer_span(&events->unsent);
    whole.size = last ? whole.size : utf8_whole_size(whole);
    if (whole.size)
        request_emit(output, "log",
                     json_pack("{s:o}", "data", json_from_bytes(whole, ENCODING_UTF8)));
    buffer_consume(&events->unsent, whole.size);
}

static struct error *produce_events(void *context, struct buffer *output, bool *done)
{
    struct build_events *events = context;
    struct build_progress progress;
    AUTO(error_free) struct error *error = build_next(events->build, &progress);
    *done = error || progress.image;
    emit_log(events, progress.log, *done, output);
    if (progress.missing_base)
        request_emit(output, "missing",
                     json_pack("{s:s}", "image", image_name_familiar(progress.missing_base).text));
    if (*done)
        request_emit_last(events->request, output, error ? "error" : "image",
                          error ? json_from_error(error) : json_from_built(&progress));
    return NULL;
}

static void close_events(void *context)
{
    struct build_events *events = context;
    build_close(events->build);
    buffer_release(&events->unsent);
    free(events);
}

static struct error *build_image(struct request *request)
{
    const json_t *query = request->query;
    struct build_request options = {
        .name = json_text_at(query, "name"),
        .file = json_text_at(query, "file"),
        .target = json_text_at(query, "target"),
        .arguments = json_object_get(query, "build_arg"),
        .labels = json_object_get(query, "label"),
        .stand_ins = json_object_get(query, "base"),
        .allow = json_object_get(query, "allow"),
        .no_cache = json_true_at(query, "no_cache"),
        .sizes = {json_integer_at(query, "vcpus", 0), json_integer_at(query, "memory_mib", 0),
                  json_integer_at(query, "disk_mib", 0)},
    };
    AUTO(build_close) struct build *build = NULL;
    TRY(service_begin_build(&request->caller, &options, request_upload(request), &build));
    if (request_accepts_ndjson(request)) {
        struct build_events *events = malloc(sizeof *events);
        if (!events)
            return error_no_memory();
        *events = (struct build_events){request, TAKE(build)};
        return http_respond_stream(request->http, NDJSON,
                                   (struct source){produce_events, close_events, events});
    }
    struct build_progress progress = {0};
    while (!progress.image)
        TRY(build_next(build, &progress));
    request->http->status = 201;
    return respond_json(request, json_from_built(&progress));
}

const struct endpoint endpoint_build = {build_image, .query = build_query, .uploads = true};

static const struct field load_fields[] = {
    {"name", FIELD_TEXT, 1, LIMIT_IMAGE_NAME_BYTES, .required = true},
    {"tag", FIELD_TEXT, 1, LIMIT_IMAGE_NAME_BYTES},
    {0},
};

static struct error *load_image(struct request *request)
{
    const char *name = json_text_at(request->body, "name");
    return service_load_image(&request->caller, request->vm, name,
                              json_text_at(request->body, "tag") ?: name);
}

const struct endpoint endpoint_load_image = {load_image, .body = load_fields};
