#include "importer/jobs.h"

#include "importer/archive.h"
#include "importer/export_reader.h"
#include "rootfs/import/import.h"
#include "rootfs/import/job.h"

static struct error *ask_for_empty_file(void *link, int *fd)
{
    return link_ask_for_file(link, fd, &(uint64_t){0});
}

static struct error *unpack_image(struct link *link, const struct importer_job *job)
{
    AUTO_JSON json_t *tags = json_array();
    struct import import = {.read = link_read_upload,
                            .create_file = ask_for_empty_file,
                            .context = link,
                            .architecture = job->architecture,
                            .reference = *job->reference ? job->reference : NULL,
                            .limits = IMPORT_DEFAULT_LIMITS,
                            .tags = tags};
    import.limits.bytes = job->bytes_max;
    AUTO_IMPORTED struct imported imported = {.fd = -1};
    TRY(import_image(&import, &imported));
    AUTO_FREE char *config = json_dumps(imported.config, JSON_COMPACT);
    if (!config)
        return error_no_memory();
    channel_begin(&link->channel, MESSAGE_DONE);
    channel_put_bytes(&link->channel, TAG_BYTES,
                      (struct span){(const uint8_t *)config, strlen(config)});
    for (size_t i = 0; i < json_array_size(tags); i++)
        channel_put_text(&link->channel, TAG_TEXT, json_string_value(json_array_get(tags, i)));
    return NULL;
}

static struct error *unpack_export(struct link *link)
{
    AUTO(export_reader_free) struct export_reader *reader = NULL;
    AUTO_BUFFER struct buffer manifest = {0};
    TRY(export_reader_new(link_read_upload, link, &manifest, &reader));
    channel_begin(&link->channel, MESSAGE_DATA);
    channel_put_bytes(&link->channel, TAG_BYTES, buffer_span(&manifest));
    for (uint64_t bytes_max = 0;;) {
        AUTO_CLOSE int fd = -1;
        TRY(link_ask_for_file(link, &fd, &bytes_max));
        if (fd < 0)
            break;
        TRY(export_read_file(reader, fd, bytes_max));
    }
    TRY(export_read_end(reader));
    channel_begin(&link->channel, MESSAGE_DONE);
    return NULL;
}

void importer_run_job(int control, int stream, const struct importer_job *job)
{
    static struct link link;
    link.control = control;
    link.channel = (struct channel){stream};
    AUTO(error_free)
    struct error *error = job->task == IMPORTER_IMAGE     ? unpack_image(&link, job)
                          : job->task == IMPORTER_ARCHIVE ? archive_to_messages(&link, job)
                                                          : unpack_export(&link);
    if (error) {
        /* What is queued may end with half a message. */
        channel_release(&link.channel);
        channel_begin(&link.channel, MESSAGE_FAILED);
        channel_put_text(&link.channel, TAG_CODE, error->code);
        channel_put_text(&link.channel, TAG_TEXT, error->message);
        channel_put_number(&link.channel, TAG_EXIT_CODE, (uint64_t)error->errnum);
    }
    error_free(channel_flush(&link.channel));
    channel_release(&link.channel);
}
