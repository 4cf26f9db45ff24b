#include "rootfs/import/container.h"

#include "base/text.h"
#include "rootfs/import/blob.h"
#include "rootfs/import/catalog.h"
#include "rootfs/import/document.h"
#include "rootfs/import/engine_settings.h"
#include "rootfs/import/tar.h"

/* What is kept of an image's settings: OCI's name for each, and ours. */
static const struct setting {
    const char *theirs, *ours;
    bool is_list, is_command;
} settings[] = {
    {"Env", "env", true},       {"User", "user"},
    {"WorkingDir", "workdir"},  {"Entrypoint", "entrypoint", true, true},
    {"Cmd", "cmd", true, true},
};

/* Bytes of all the layers so far, as they are stored and as they are unpacked. */
struct totals {
    uint64_t packed, plain;
};

/* A new reference. Docker takes a command of one word without its list, and a null as "". */
static json_t *read_setting(const json_t *theirs, const struct setting *setting)
{
    json_t *value = document_member(theirs, setting->theirs);
    if (setting->is_command && json_is_string(value))
        return json_pack("[O]", value);
    for (size_t i = 0; i < json_array_size(value); i++)
        if (json_is_null(json_array_get(value, i)))
            json_array_set_new(value, i, json_string(""));
    return json_incref(value);
}

static void drop_variables_without_value(json_t *env)
{
    for (size_t i = json_array_size(env); i-- > 0;) {
        const char *variable = json_string_value(json_array_get(env, i));
        if (variable[0] == '=' || !strchr(variable, '='))
            json_array_remove(env, i);
    }
}

static struct error *keep_settings(const json_t *image, json_t *config)
{
    const json_t *theirs = document_member(json_object_get(image, "config"), "config");
    json_object_set(config, "id", json_object_get(image, "id"));
    for (const struct setting *setting = settings; setting < settings + ARRAY_SIZE(settings);
         setting++) {
        AUTO_JSON json_t *value = read_setting(theirs, setting);
        if (!value)
            continue;
        if (setting->is_list ? !document_is_texts(value) : !document_is_text(value))
            return invalid_image("the image's \"%s\" is not a %s without zero bytes",
                                 setting->theirs, setting->is_list ? "list of strings" : "string");
        if ((json_array_size(value) || json_string_length(value)) &&
            json_object_set(config, setting->ours, value) < 0)
            return error_no_memory();
    }
    TRY(engine_settings_keep(theirs, config));
    if (json_dumpb(config, NULL, 0, JSON_COMPACT) > IMPORT_CONFIG_BYTES_MAX)
        return too_large("the image's settings take more than the limit of %d KiB",
                         (int)(IMPORT_CONFIG_BYTES_MAX / KIB));
    drop_variables_without_value(json_object_get(config, "env"));
    return NULL;
}

static struct error *unpack_layer(struct tree *archive, const json_t *blob, const char *diff_id,
                                  struct tree *root, struct totals *totals)
{
    const struct content *content;
    AUTO_VERIFIER struct verifier verifier = {0};
    AUTO_STREAM struct stream packed = {0};
    AUTO_STREAM struct stream plain = {0};
    if (strstr(document_text(blob, "mediaType") ?: "", "+encrypted"))
        return invalid_image("it is encrypted; decrypt it with skopeo copy --decryption-key");
    TRY(verifier_start(&verifier, diff_id ? diff_id : ""));
    TRY(blob_verify(archive, blob, &content));
    TRY(spool_open(archive->spool, content, &packed));
    packed.bytes = totals->packed;
    TRY(stream_decompress(&packed, &plain));
    plain.bytes = totals->plain;

    /* A layer that is not compressed has been hashed already. */
    const char *digest = document_text(blob, "digest");
    if (!digest || !text_equal(digest, verifier.expected))
        plain.verifier = &verifier;
    TRY(tar_unpack(&plain, TAR_LAYER, root));
    *totals = (struct totals){packed.bytes, plain.bytes};
    return plain.verifier ? error_wrap(verifier_finish(&verifier), "once unpacked") : NULL;
}

/* Docker makes a working directory that the layers lack, and takes a relative one from the root. */
static struct error *make_workdir(struct tree *root, json_t *config)
{
    const char *path = json_string_value(json_object_get(config, "workdir"));
    if (!path)
        return NULL;
    if (!tree_find(root, path))
        TRY(error_wrap(tree_make_directory(root, path), "make the image's working directory"));
    if (path[0] != '/' && json_object_set_new(config, "workdir", json_sprintf("/%s", path)) < 0)
        return error_no_memory();
    return NULL;
}

struct error *container_unpack(struct tree *archive, struct tree *root, json_t *config)
{
    AUTO_JSON json_t *image = NULL;
    TRY(catalog_choose(archive, &image));
    TRY(keep_settings(image, config));

    const json_t *layers = json_object_get(image, "layers");
    const json_t *rootfs = document_member(json_object_get(image, "config"), "rootfs");
    const json_t *diff_ids = document_member(rootfs, "diff_ids");
    const char *type = document_text(rootfs, "type");
    if (type && !text_equal(type, "layers"))
        return invalid_image("its rootfs has the type \"%.40s\", and not \"layers\"", type);
    size_t count = json_array_size(layers);
    if (count > IMPORT_LAYERS_MAX)
        return too_large("the image has more than the limit of %d layers", IMPORT_LAYERS_MAX);
    if (count != json_array_size(diff_ids))
        return invalid_image("the image has %zu layers, but its configuration lists %zu", count,
                             json_array_size(diff_ids));

    struct totals totals = {0};
    for (size_t i = 0; i < count; i++)
        TRY(error_wrap(unpack_layer(archive, json_array_get(layers, i),
                                    json_string_value(json_array_get(diff_ids, i)), root, &totals),
                       "layer %zu of %zu", i + 1, count));
    json_t *tags = archive->import->tags;
    if (tags && json_array_extend(tags, json_object_get(image, "tags")) < 0)
        return error_no_memory();
    return make_workdir(root, config);
}
