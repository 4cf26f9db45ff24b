/* Replacing a piece of a file's content, for the edit tool. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

struct replacement {
    struct span old_text, new_text;
    bool is_for_all;  /* otherwise the old text must be there exactly once */
    size_t bytes_max; /* of the file, before and after */
};

/*
 * Fills `*result`, and sets `*count` to the places that changed. A model writes "\n" for any line
 * end, so if the file has only CRLF and neither text has a CR, their line ends become CRLF.
 */
MUST_CHECK struct error *replace_text(struct span file, struct replacement replacement,
                                      struct buffer *result, size_t *count);
