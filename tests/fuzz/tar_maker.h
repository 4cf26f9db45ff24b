/* Tars that the input describes: few names, so that entries meet, and headers that still add up. */
#pragma once

#include <archive.h>

#include "tests/fuzz/fuzz.h"

/* With `filter` one of libarchive's ARCHIVE_FILTER_ codes, and `format` one of ARCHIVE_FORMAT_. */
struct archive *maker_open(int format, int filter, struct buffer *output);
void maker_add_file(struct archive *tar, const char *name, struct span content);
void maker_close(struct archive *tar);

/* Appends a tar. */
void take_tar(struct span *input, struct buffer *output);

/* Compresses `bytes` in place, or leaves them as they are. */
void take_compression(struct span *input, struct buffer *bytes);
