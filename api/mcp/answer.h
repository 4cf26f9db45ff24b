/* What a tool gives back to the model. */
#pragma once

#include "api/common/json.h"

/* Answers go into a model's context, so the default is far below the API's. */
#define ANSWER_BYTES_DEFAULT (64 * KIB)
#define ANSWER_BYTES_MAX (8 * MIB)

struct answer {
    struct buffer text;
    json_t *structured; /* or NULL */
};

static inline void answer_release(struct answer *answer)
{
    buffer_release(&answer->text);
    json_decref(answer->structured);
}

/* Takes ownership of `text`. NULL, from a failed allocation, marks the answer as failed. */
static inline void answer_append_owned(struct answer *answer, char *text)
{
    buffer_append_text(&answer->text, text ?: "");
    answer->text.failed |= !text;
    free(text);
}
