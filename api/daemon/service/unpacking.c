#include "api/daemon/service/unpacking.h"

#include <sys/utsname.h>

#include "api/daemon/store/free_space.h"
#include "base/json_size.h"
#include "rootfs/import/import.h"

/* Beside the image: one for the archive, and one for the layers in it. */
#define SCRATCH_FILES_MAX 2

/* Much of the work comes after the body's end. */
static struct error *check_client(const void *caller)
{
    return caller_check_client(caller);
}

static struct error *check_client_and_disk(const void *context)
{
    const struct caller *caller = context;
    TRY(check_client(caller));
    return space_check(caller_store(caller), 1, caller_disk_reserve(caller));
}

struct error *unpacking_start(const struct caller *caller, const struct importer_job *job,
                              struct input upload, struct importer **importer)
{
    struct importer_source source = {
        upload, job->task == IMPORTER_ARCHIVE ? check_client : check_client_and_disk, caller};
    return importer_start(&caller_fleet(caller)->jailer, job, source, importer);
}

static struct error *read_config(struct span text, json_t **config)
{
    AUTO(error_free) struct error *error = json_size_check(text, "it", &(size_t){0});
    if (!error)
        error = text.size > 2 * IMPORT_CONFIG_BYTES_MAX
                    ? importer_misbehaved()
                    : fields_parse(image_config_fields, text, config);
    return error ? error_input("invalid_image", "its configuration: %s", error->message) : NULL;
}

static struct error *read_tags(const struct message *message, json_t *tags)
{
    struct span rest = message->fields;
    for (const char *tag; tags && json_array_size(tags) < IMPORT_TAGS_MAX &&
                          (tag = message_next_text(&rest, TAG_TEXT));) {
        AUTO(error_free) struct error *invalid = image_name_check(tag);
        struct image_name name = image_name_familiar(tag);
        if (!invalid)
            invalid = image_name_check(name.text);
        if (!invalid && !json_has_text(tags, name.text) &&
            json_array_append_new(tags, json_string(name.text)) < 0)
            return error_no_memory();
    }
    return NULL;
}

static struct error *run_importer(const struct caller *caller, const struct importer_job *job,
                                  struct input upload, int image_fd, json_t **config, json_t *tags)
{
    AUTO(importer_free) struct importer *importer = NULL;
    struct message message;
    TRY(unpacking_start(caller, job, upload, &importer));
    TRY(importer_expect(importer, IMPORTER_WANTS_FILE, &message));
    TRY(importer_give_file(importer, image_fd, 0));
    for (int given = 0;; given++) {
        AUTO_CLOSE int scratch = -1;
        TRY(importer_next(importer, &message));
        if (message.type == MESSAGE_DONE)
            return read_tags(&message, tags)
                       ?: read_config(message_bytes(&message, TAG_BYTES), config);
        if (message.type != IMPORTER_WANTS_FILE || given == SCRATCH_FILES_MAX)
            return importer_misbehaved();
        TRY(store_create_scratch_file(caller_store(caller), &scratch));
        TRY(importer_give_file(importer, scratch, 0));
    }
}

/* Images are shared by their digest, so the daemon computes that, once the importer is dead. */
struct error *unpacking_make_image(const struct caller *caller, struct input upload,
                                   const char *reference, uint64_t bytes_max, struct image *image,
                                   json_t *tags, int *fd)
{
    struct utsname host;
    struct image_digest digest;
    struct importer_job job = {IMPORTER_IMAGE, bytes_max};
    uname(&host);
    snprintf(job.architecture, sizeof job.architecture, "%.15s", import_architecture(host.machine));
    snprintf(job.reference, sizeof job.reference, "%s", reference ?: "");
    TRY(store_create_scratch_file(caller_store(caller), fd));
    TRY(run_importer(caller, &job, upload, *fd, &image->config, tags));
    TRY(import_digest(*fd, &digest));
    image->digest = digest_from_text(digest.text);
    return NULL;
}
