/* The input of an import, and its limits. */
#pragma once

#include <jansson.h>

#include "base/buffer.h"
#include "base/error.h"

#define IMPORT_FREE_BYTES (2 * GIB) /* the least room in a file system that an import makes */
#define IMPORT_DEPTH_MAX 512
#define IMPORT_LAYERS_MAX 1024
#define IMPORT_MANIFESTS_MAX 1024
#define IMPORT_TAGS_MAX 64
#define IMPORT_TAG_BYTES_MAX 255
#define IMPORT_JSON_BYTES_MAX (4 * MIB)
#define IMPORT_CONFIG_BYTES_MAX (256 * KIB) /* of what is kept of it */
#define IMPORT_WINDOW_BYTES_MAX (128 * MIB) /* a decompressor's history */

struct import_limits {
    uint64_t bytes;        /* of the input, and of all its layers together, once decompressed */
    uint64_t entries;      /* in all the layers together */
    uint64_t memory_bytes; /* for their names, attributes and maps of holes */
};

#define IMPORT_DEFAULT_LIMITS ((struct import_limits){128 * GIB, 4000000, 1 * GIB})

struct import {
    /* Gives the input's next piece, valid until the next call, and an empty one at its end. */
    struct error *(*read)(void *context, struct span *piece);
    /* Gives an empty, nameless file: first for the result, and then for scratch space. */
    struct error *(*create_file)(void *context, int *fd);
    void *context;

    const char *architecture; /* as OCI names it: "amd64", "arm64" */
    const char *reference;    /* which image, where an archive holds several; may be NULL */

    struct import_limits limits;

    json_t *tags; /* an array that receives the archive's names for the image; may be NULL */
};

/* OCI's name for a machine that uname calls `machine`. */
const char *import_architecture(const char *machine);
