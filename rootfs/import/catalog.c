#include "rootfs/import/catalog.h"

#include <limits.h>

#include "base/sha256.h"
#include "base/text.h"
#include "rootfs/import/blob.h"
#include "rootfs/import/document.h"
#include "rootfs/import/platform.h"

#define LISTING_BYTES_MAX 1000 /* of names or platforms in a message */

struct choice {
    struct tree *archive;
    size_t manifests_seen;
    json_t *image;
    const json_t *listed_names; /* of what is being searched */
    int rank;
    size_t source; /* the place at the archive's top that led to the image */
    bool ambiguous, matched;
    struct buffer names, platforms;

    /* Of the best image that cannot be read. It counts unless a better one can. */
    struct error *failure;
    int failure_rank;
};

static bool has_file(struct tree *tree, const char *path)
{
    return node_is(tree_find(tree, path), S_IFREG);
}

static struct error *load_file(struct tree *archive, const char *path, json_t **value)
{
    AUTO_JSON json_t *blob = json_pack("{s:s}", "path", path);
    return blob ? error_wrap(blob_load(archive, blob, value), "%s", path) : error_no_memory();
}

/* A root file system may have a manifest.json of its own. */
static bool is_archive(struct tree *tree)
{
    if (has_file(tree, "oci-layout") || (has_file(tree, "index.json") && tree_find(tree, "blobs")))
        return true;
    if (has_file(tree, "repositories") && !tree_find(tree, "etc"))
        return true;
    AUTO_JSON json_t *manifest = NULL;
    error_free(load_file(tree, "manifest.json", &manifest));
    return json_object_get(json_array_get(manifest, 0), "Layers") ||
           (json_object_get(manifest, "schemaVersion") &&
            (json_object_get(manifest, "layers") || json_object_get(manifest, "fsLayers")));
}

bool catalog_detect(struct tree *tree)
{
    if (is_archive(tree))
        return true;
    AUTO_BUFFER struct buffer entries = {0};
    error_free(tree_list(tree->root, &entries));
    struct node *top = tree->root;
    struct child **only = entries.size == sizeof *only ? (struct child **)entries.data : NULL;
    if (!only || !node_is((*only)->node, S_IFDIR))
        return false;
    tree->root = (*only)->node;
    if (is_archive(tree))
        return true;
    tree->root = top;
    return false;
}

/* Starts an item of a list for a message, unless that is long enough already. */
static bool start_item(struct buffer *list)
{
    if (list->size > LISTING_BYTES_MAX)
        return false;
    buffer_append_text(list, list->size ? ", " : "");
    return true;
}

/* "alpine" and "alpine:latest" both name "docker.io/library/alpine:latest". */
static bool name_matches(const char *name, const char *reference)
{
    for (const char *tail = name; tail; tail = strchr(tail, '/') ? strchr(tail, '/') + 1 : NULL) {
        const char *rest = text_after(tail, reference);
        if (rest && (!rest[0] || text_equal(rest, ":latest")))
            return true;
    }
    return false;
}

/* Whether an image with these names, the best first, is one that was asked for. */
static bool is_wanted(struct choice *choice, const json_t *names)
{
    const char *reference = choice->archive->import->reference;
    bool wanted = !reference;
    if (json_is_string(json_array_get(names, 0)) && start_item(&choice->names))
        buffer_append_text(&choice->names, json_string_value(json_array_get(names, 0)));
    for (size_t i = 0; i < json_array_size(names) && !wanted; i++)
        wanted = json_is_string(json_array_get(names, i)) &&
                 name_matches(json_string_value(json_array_get(names, i)), reference);
    choice->matched |= wanted;
    return wanted;
}

static int rank_or_note(struct choice *choice, const json_t *platform)
{
    int rank = platform_rank(platform, choice->archive->import->architecture);
    const char *system = document_text(platform, "os");
    bool is_attestation = system && text_equal(system, "unknown");
    if (!rank && !is_attestation && start_item(&choice->platforms))
        platform_describe(platform, &choice->platforms);
    return rank;
}

/* OCI's name for an image may be a bare tag such as "v3", which says too little. */
static struct error *add_tags(struct choice *choice)
{
    json_t *tags = json_object_get(choice->image, "tags");
    for (size_t i = 0; i < json_array_size(choice->listed_names); i++) {
        json_t *name = json_array_get(choice->listed_names, i);
        if (!document_is_text(name) || json_string_length(name) > IMPORT_TAG_BYTES_MAX ||
            !strpbrk(json_string_value(name), ":/") ||
            text_after(json_string_value(name), "sha256:"))
            continue;
        if (json_array_size(tags) < IMPORT_TAGS_MAX && json_array_append(tags, name) < 0)
            return error_no_memory();
    }
    return NULL;
}

/* `listed_rank` is the platform's rank in the index, which may say more than the configuration. */
static struct error *consider(struct choice *choice, size_t source, int listed_rank,
                              const json_t *config_blob, json_t *layers)
{
    AUTO_JSON json_t *config = NULL;
    TRY(error_wrap(blob_load(choice->archive, config_blob, &config), "the image's configuration"));
    if (!document_member(config, "rootfs"))
        return NULL; /* a signature, a chart, or some other artifact */
    int rank = rank_or_note(choice, config);
    rank = MIN(rank, listed_rank);
    if (rank && rank == choice->rank && source != choice->source) {
        if (json_equal(config, document_member(choice->image, "config")))
            return add_tags(choice);
        choice->ambiguous = true;
    }
    if (rank <= choice->rank)
        return NULL;
    json_decref(choice->image);
    choice->image = json_pack("{s:s*, s:O, s:O*, s:[]}", "id", document_text(config_blob, "digest"),
                              "config", config, "layers", layers, "tags");
    choice->rank = rank;
    choice->source = source;
    choice->ambiguous = false;
    return choice->image ? add_tags(choice) : error_no_memory();
}

static struct error *count_manifests(struct choice *choice, const json_t *list)
{
    choice->manifests_seen += json_array_size(list);
    if (choice->manifests_seen > IMPORT_MANIFESTS_MAX)
        return too_large("the archive lists more than the limit of %d manifests",
                         IMPORT_MANIFESTS_MAX);
    return NULL;
}

/* True if it states no media type, or one with either of these parts in it. */
static bool has_type(const json_t *descriptor, const char *part, const char *other_part)
{
    const char *type = document_text(descriptor, "mediaType");
    return !type || strstr(type, part) || strstr(type, other_part);
}

/* Signatures, attestations and charts have manifests too, and some imitate an image's. */
static bool is_image(const json_t *manifest)
{
    const json_t *config = document_member(manifest, "config"),
                 *layer = json_array_get(document_member(manifest, "layers"), 0);
    return config && has_type(config, ".image.config.", ".container.image.") &&
           has_type(layer, ".image.layer.", ".image.rootfs.");
}

static bool has_all_blobs(struct tree *archive, const json_t *manifest)
{
    const json_t *layers = document_member(manifest, "layers");
    for (size_t i = 0; i < json_array_size(layers); i++)
        if (!blob_exists(archive, json_array_get(layers, i)))
            return false;
    return blob_exists(archive, document_member(manifest, "config"));
}

/* Takes the error, which may be NULL. Only one that blames this image can wait. */
static struct error *defer_failure(struct choice *choice, int rank, struct error *error)
{
    AUTO(error_free) struct error *owned = error;
    if (error && error->kind != ERROR_INPUT)
        return TAKE(owned);
    if (error && (!choice->failure || rank > choice->failure_rank)) {
        error_free(choice->failure);
        choice->failure = TAKE(owned);
        choice->failure_rank = rank;
    }
    return NULL;
}

/* Adds what an index lists to `waiting`. */
static struct error *examine(struct choice *choice, size_t source, const json_t *descriptor,
                             json_t *waiting)
{
    /* An archive often lists every platform, and holds all the blobs of only one. */
    const json_t *platform = document_member(descriptor, "platform");
    if (!has_type(descriptor, "vnd.oci.image.", ".distribution.manifest.") ||
        (platform && !blob_exists(choice->archive, descriptor)))
        return NULL;
    int rank = rank_or_note(choice, platform);
    if (!rank)
        return NULL;
    AUTO_JSON json_t *manifest = NULL;
    TRY(defer_failure(choice, rank,
                      error_wrap(blob_load(choice->archive, descriptor, &manifest), "a manifest")));
    json_t *children = document_member(manifest, "manifests");
    TRY(count_manifests(choice, children));
    if (json_is_array(children) && json_array_extend(waiting, children) < 0)
        return error_no_memory();
    if (!is_image(manifest))
        return NULL;
    if (platform && !has_all_blobs(choice->archive, manifest))
        return defer_failure(choice, 0,
                             invalid_image("the archive lacks a part of the image for linux/%.20s",
                                           document_text(platform, "architecture") ?: "any"));
    return defer_failure(choice, rank,
                         consider(choice, source, rank, document_member(manifest, "config"),
                                  document_member(manifest, "layers")));
}

/* Goes through a descriptor and, if it is an index, all below it. */
static struct error *search_descriptor(struct choice *choice, size_t source, json_t *top)
{
    AUTO_JSON json_t *waiting = json_pack("[O]", top);
    if (!waiting)
        return error_no_memory();
    for (size_t next = 0; next < json_array_size(waiting); next++)
        TRY(examine(choice, source, json_array_get(waiting, next), waiting));
    return NULL;
}

static struct error *search_oci(struct choice *choice, const json_t *descriptors)
{
    TRY(count_manifests(choice, descriptors));
    for (size_t i = 0; i < json_array_size(descriptors); i++) {
        json_t *descriptor = json_array_get(descriptors, i);
        const json_t *notes = document_member(descriptor, "annotations");
        AUTO_JSON json_t *names =
            json_pack("[s*, s*, s*]", document_text(notes, "io.containerd.image.name"),
                      document_text(notes, "org.opencontainers.image.ref.name"),
                      document_text(descriptor, "digest"));
        choice->listed_names = names;
        if (is_wanted(choice, names))
            TRY(search_descriptor(choice, i, descriptor));
    }
    return NULL;
}

/* Docker names a configuration by its digest: HEX.json, blobs/sha256/HEX or sha256:HEX. */
static json_t *docker_config_blob(const char *path)
{
    const char *name = path + strlen(path);
    while (name > path && !strchr("/:", name[-1]))
        name--;
    if (strspn(name, "0123456789abcdef") != SHA256_DIGITS)
        return json_pack("{s:s}", "path", path);
    return json_pack("{s:s, s:s+#}", "path", path, "digest", "sha256:", name, SHA256_DIGITS);
}

static struct error *search_docker(struct choice *choice, const json_t *images)
{
    TRY(count_manifests(choice, images));
    for (size_t i = 0; i < json_array_size(images); i++) {
        const json_t *image = json_array_get(images, i), *paths = document_member(image, "Layers");
        if (!document_text(image, "Config"))
            return invalid_image("manifest.json: an image has no \"Config\"");
        AUTO_JSON json_t *config_blob = docker_config_blob(document_text(image, "Config"));
        AUTO_JSON json_t *layers = json_array();
        AUTO_JSON json_t *names = json_array();
        json_array_extend(names, document_member(image, "RepoTags"));
        json_array_append(names, document_member(config_blob, "digest"));
        for (size_t j = 0; j < json_array_size(paths); j++)
            if (json_array_append_new(layers, json_pack("{s:O}", "path", json_array_get(paths, j))))
                return error_no_memory();
        choice->listed_names = names;
        if (is_wanted(choice, names))
            TRY(consider(choice, i, INT_MAX, config_blob, layers));
    }
    return NULL;
}

/* Docker 25 and later write both forms, but leave the index empty for an image without a name. */
static struct error *search(struct choice *choice)
{
    AUTO_JSON json_t *index = NULL;
    AUTO_JSON json_t *images = NULL;
    if (has_file(choice->archive, "index.json"))
        TRY(load_file(choice->archive, "index.json", &index));
    if (json_array_size(document_member(index, "manifests")))
        return search_oci(choice, document_member(index, "manifests"));
    if (has_file(choice->archive, "manifest.json"))
        TRY(load_file(choice->archive, "manifest.json", &images));
    if (json_array_size(images))
        return search_docker(choice, images);
    if (is_image(images)) {
        choice->matched = true; /* Podman's docker-dir has one image, and no name for it */
        return consider(choice, 0, INT_MAX, document_member(images, "config"),
                        document_member(images, "layers"));
    }
    return invalid_image("the archive lists no image in an index.json or a manifest.json; "
                         "make it with `docker save`, or with skopeo as an oci-archive");
}

static struct error *verdict(struct choice *choice)
{
    const struct import *import = choice->archive->import;
    int names = (int)MIN(choice->names.size, 2 * LISTING_BYTES_MAX);
    int platforms = (int)MIN(choice->platforms.size, 2 * LISTING_BYTES_MAX);
    const char *name_list = names ? (const char *)choice->names.data : "";
    if (!choice->matched)
        return invalid_image("the archive has no image \"%.200s\"; it has: %.*s", import->reference,
                             names, name_list);
    if (choice->failure && choice->failure_rank >= choice->rank)
        return TAKE(choice->failure);
    if (choice->ambiguous)
        return error_input("ambiguous_image",
                           "the archive has several images; give a reference to one of: %.*s",
                           names, name_list);
    if (!choice->image && platforms)
        return error_input("wrong_platform", "the image is for %.*s, and this host runs linux/%s",
                           platforms, (const char *)choice->platforms.data, import->architecture);
    if (!choice->image)
        return invalid_image("the archive holds no container image for linux/%s",
                             import->architecture);
    return NULL;
}

struct error *catalog_choose(struct tree *archive, json_t **image)
{
    struct choice choice = {archive};
    struct error *error = search(&choice);
    if (!error)
        error = verdict(&choice);
    if (!error)
        *image = TAKE(choice.image);
    json_decref(choice.image);
    error_free(choice.failure);
    buffer_release(&choice.names);
    buffer_release(&choice.platforms);
    return error;
}
