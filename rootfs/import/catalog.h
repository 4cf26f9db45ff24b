/* Finds the images in an unpacked OCI or `docker save` archive, and picks the one to import. */
#pragma once

#include "rootfs/import/tree.h"

/* Whether the tree is such an archive. If that sits in the tree's only directory, enters it. */
bool catalog_detect(struct tree *tree);

/*
 * The image is {"id": DIGEST, "config": {…}, "layers": [BLOB, …], "tags": [NAME, …]}, with its
 * configuration verified.
 */
MUST_CHECK struct error *catalog_choose(struct tree *archive, json_t **image);
