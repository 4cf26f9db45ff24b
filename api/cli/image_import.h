/* Puts an image into the daemon: from a file, from a registry, or by making it here. */
#pragma once

#include "api/client/client.h"

struct image_import {
    struct client *client;
    const json_t
        *flags;      /* the command line's: --quiet, --reference and registry_flags; "anonymous" */
    int signal_fd;   /* for a pull or a make */
    bool takes_tags; /* the archive's own names too. The import's `name` may then be NULL */
    json_t *image;   /* the answer, which the caller releases */
};

/* `path` is a file, an OCI layout or "-". */
MUST_CHECK struct error *image_import_path(struct image_import *import, const char *path,
                                           const char *name);

/* `reference` may begin with one of skopeo's transports. */
MUST_CHECK struct error *image_pull(struct image_import *import, const char *reference,
                                    const char *name);

MUST_CHECK struct error *image_make_docker(struct image_import *import);

/* Gets an image that the daemon lacks: makes "docker", and pulls any other from its registry. */
MUST_CHECK struct error *image_fetch(struct client *client, const json_t *flags, int signal_fd,
                                     const char *name);

/* Creates a VM. If it is of the image "docker", that is made at its first use. */
MUST_CHECK struct error *create_making_image(struct client *client, const json_t *request,
                                             int signal_fd, json_t **vm);
