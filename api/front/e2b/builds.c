/* E2B's routes for building a template: see build_record.h. */
#include "api/common/names.h"
#include "api/front/e2b/build.h"
#include "api/front/e2b/handlers.h"
#include "api/front/e2b/sandbox.h"
#include "api/front/e2b/template.h"
#include "base/hex.h"
#include "base/text.h"

#define RECORD_MEMORY_MIB 64
#define TAGS_MAX 16
#define LOG_BYTES_MAX MIB /* in one answer, but for its last entry */
#define UUID_BYTES 16

/* The SDKs want a UUID, so a build's id is the 16 characters of its record's id, in hex. */
static json_t *build_id_of(const char *vm)
{
    char digits[2 * UUID_BYTES + 1];
    hex_encode(id_from_text(vm).text + strlen(ID_PREFIX_VM), UUID_BYTES, digits);
    return json_sprintf("%.8s-%.4s-%.4s-%.4s-%s", digits, digits + 8, digits + 12, digits + 16,
                        digits + 20);
}

static struct error *get_record(const struct call *call, json_t **record)
{
    struct id vm = {ID_PREFIX_VM};
    char digits[2 * UUID_BYTES + 2] = "";
    size_t count = 0;
    for (const char *next = call->segments[1]; *next && count < sizeof digits - 1; next++) {
        if (*next != '-')
            digits[count++] = *next;
    }
    if (hex_decode(digits, vm.text + strlen(ID_PREFIX_VM), UUID_BYTES)) {
        AUTO(error_free)
        struct error *error =
            daemon_json(&call->caller, "GET", NULL, record, "/v1/vms/{}", vm.text);
        if (!error_is(error, "vm_not_found"))
            TRY(TAKE(error));
    }
    return label_of(*record, BUILD_LABEL_STATUS)
               ? NULL
               : error_http(404, "build_not_found",
                            "no such build: it failed a while ago, or the front "
                            "that ran it has ended");
}

/* Leaves all of the build's tags in the request. */
static struct error *settle_name(json_t *request, struct template_name *name)
{
    const char *reference = "";
    json_t *tags = NULL;
    TRY(member_text(request, "alias", &reference));
    TRY(member_text(request, "name", &reference));
    TRY(template_name_parse(reference, name));
    TRY(member_of_type(request, "tags", JSON_ARRAY, &tags));
    if (!tags)
        TRY(json_put(request, "tags", tags = json_array()));
    if ((strchr(reference, ':') || !json_array_size(tags)) && !json_has_text(tags, name->tag) &&
        json_array_append_new(tags, json_string(name->tag)) < 0)
        return error_no_memory();
    for (size_t i = 0; i < json_array_size(tags); i++) {
        const char *tag = json_string_value(json_array_get(tags, i)) ?: "";
        if (!*tag || strchr(tag, ':') || strlen(tag) >= sizeof name->tag || i >= TAGS_MAX)
            return error_input("invalid_field", "a build has up to %d tags, each a word", TAGS_MAX);
    }
    return NULL;
}

/* The request is stored with integers, whether the client wrote 2 or 2.0. */
static struct error *settle_count(json_t *request, const char *name)
{
    int64_t count = -1;
    TRY(member_count(request, name, &count));
    return count < 0 ? NULL : json_put(request, name, json_integer(count));
}

struct error *e2b_request_build(struct call *call)
{
    struct template_name name;
    struct helper_vm record = {0};
    TRY(members_check(call->body,
                      KNOWN("name", "alias", "tags", "teamID", "cpuCount", "memoryMB")));
    TRY(settle_count(call->body, "cpuCount"));
    TRY(settle_count(call->body, "memoryMB"));
    TRY(settle_name(call->body, &name));
    AUTO_FREE char *request = json_dumps(call->body, JSON_COMPACT);
    TRY(helper_vm_create(&call->caller, "record of a build",
                         json_pack("{s:i, s:{s:s, s:s, s:s}}", "memory_mib", RECORD_MEMORY_MIB,
                                   "labels", LABEL_TEMPLATE, name.name, BUILD_LABEL_REQUEST,
                                   request, BUILD_LABEL_STATUS, "waiting"),
                         &record));
    AUTO_JSON json_t *vm = record.described;
    return exchange_respond_json(
        call->exchange, 202,
        json_pack("{s:s, s:o, s:b, s:[s], s:[s], s:O}", "templateID", name.name, "buildID",
                  build_id_of(json_text_at(vm, "id")), "public", false, "names", name.name,
                  "aliases", name.name, "tags", json_object_get(call->body, "tags")));
}

/* The SDKs send no key with the upload itself, so its URL has a token for the record's files. */
struct error *e2b_upload_link(struct call *call)
{
    const struct settings *settings = call->caller.settings;
    AUTO_JSON json_t *records = NULL, *token = NULL;
    AUTO_BUFFER struct buffer path = {0};
    TRY(daemon_list(&call->caller, "vms", &records,
                    "/v1/vms?label=" BUILD_LABEL_STATUS "%3Dwaiting&label=" LABEL_TEMPLATE "%3D{}",
                    call->segments[0]));
    const char *vm = json_text_at(json_array_get(records, json_array_size(records) - 1), "id");
    if (!vm)
        return error_http(404, "build_not_found", "no build of that template waits for files");
    TRY(daemon_json(&call->caller, "POST",
                    json_pack("{s:[s], s:i}", "scopes", "files", "ttl_s", HELPER_VM_TTL_S), &token,
                    "/v1/vms/{}/tokens", vm));
    url_append(&path, "/builds/{}/files/{}?token={}", vm, call->segments[1],
               json_text_at(token, "token"));
    return exchange_respond_json(
        call->exchange, 201,
        json_pack("{s:b, s:o}", "present", false, "url",
                  json_sprintf("%s://%s%.*s", settings->scheme, settings->domain, (int)path.size,
                               (const char *)path.data)));
}

struct error *e2b_upload_build_files(struct call *call)
{
    AUTO_DAEMON_CALL struct daemon_call upload = {0};
    call->caller.credential = exchange_parameter(call->exchange, "token");
    TRY(daemon_check_credential(&call->caller));
    TRY(daemon_begin(&call->caller, &upload, "PUT",
                     "/v1/vms/{}/files?path=" BUILD_UPLOAD_PREFIX "{}", call->segments[0],
                     call->segments[1]));
    daemon_begin_upload(&upload);
    for (struct span piece; call->exchange->http->has_more;) {
        TRY(exchange_read(call->exchange, &piece));
        TRY(daemon_upload(&upload, piece));
    }
    TRY(daemon_end_upload(&upload));
    return exchange_respond_empty(call->exchange, 200);
}

struct error *e2b_start_build(struct call *call)
{
    AUTO_JSON json_t *record = NULL;
    /* Nothing is cached, so "force" is met. */
    TRY(members_check(
        call->body, KNOWN("fromImage", "fromTemplate", "force", "steps", "startCmd", "readyCmd")));
    TRY(member_of_type(call->body, "steps", JSON_ARRAY, &(json_t *){NULL}));
    TRY(get_record(call, &record));
    if (!text_equal(label_of(record, BUILD_LABEL_STATUS), "waiting"))
        return error_http(409, "build_started", "the build has been started already");
    TRY(build_start(&call->caller, call->segments[1], record, call->body));
    return exchange_respond_empty(call->exchange, 202);
}

static struct error *read_log(const struct call *call, const json_t *record, json_t *entries)
{
    AUTO_DAEMON_CALL struct daemon_call log = {0};
    uint64_t offset = 0;
    TRY(exchange_number(call->exchange, "logsOffset", &offset));
    TRY(daemon_begin(&call->caller, &log, "GET", "/v1/vms/{}/files?path=" BUILD_LOG_PATH,
                     json_text_at(record, "id")));
    AUTO(error_free) struct error *error = daemon_send(&log, NULL);
    if (error)
        return error_is(error, "file_not_found") ? NULL : TAKE(error);
    for (uint64_t index = 0, bytes = 0; bytes < LOG_BYTES_MAX; index++) {
        AUTO_JSON json_t *entry = NULL;
        TRY(daemon_next_event(&log, NO_DEADLINE, &entry));
        if (!entry)
            break;
        if (index < offset)
            continue;
        bytes += json_dumpb(entry, NULL, 0, JSON_COMPACT);
        if (json_array_append(entries, entry) < 0)
            return error_no_memory();
    }
    return NULL;
}

/* Once the record has expired, only the template tells of its build. */
static struct error *find_result(const struct call *call, struct error *no_record)
{
    AUTO(error_free) struct error *error = no_record;
    AUTO_JSON json_t *snapshots = NULL;
    if (!error_is(error, "build_not_found"))
        return TAKE(error);
    TRY(daemon_list(&call->caller, "snapshots", &snapshots,
                    "/v1/snapshots?label=" LABEL_BUILD "%3D{}", call->segments[1]));
    return json_array_size(snapshots) ? NULL : TAKE(error);
}

struct error *e2b_build_status(struct call *call)
{
    AUTO_JSON json_t *record = NULL, *entries = json_array();
    TRY(find_result(call, get_record(call, &record)));
    const char *status = label_of(record, BUILD_LABEL_STATUS);
    if (status)
        TRY(read_log(call, record, entries));
    return exchange_respond_json(
        call->exchange, 200,
        json_pack("{s:s, s:s, s:s, s:[], s:O, s:o*}", "templateID", call->segments[0], "buildID",
                  call->segments[1], "status", status ?: "ready", "logs", "logEntries", entries,
                  "reason", json_loads(label_of(record, BUILD_LABEL_REASON) ?: "", 0, NULL)));
}
