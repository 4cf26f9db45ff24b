/* C strings. */
#pragma once

#include <string.h>

#include "base/util.h"

/* Editors on Windows put one at the start of a file. */
#define BYTE_ORDER_MARK "\ufeff"

static inline bool text_equal(const char *first, const char *second)
{
    return strcmp(first, second) == 0;
}

/* What follows `prefix` in `text`, or NULL if `text` starts otherwise. */
static inline const char *text_after(const char *text, const char *prefix)
{
    size_t length = strlen(prefix);
    return strncmp(text, prefix, length) == 0 ? text + length : NULL;
}

/* Whether `path` is `directory`, or lies below it. Neither ends with a slash. */
static inline bool path_is_within(const char *path, const char *directory)
{
    const char *rest = text_after(path, directory);
    return rest && (!*rest || *rest == '/');
}

/* A new string, or NULL without memory. */
char *text_format(const char *format, ...) PRINTF_LIKE(1);

/* Accepts digits of `base` and nothing else: no sign, no space, no overflow. */
bool text_to_number(const char *text, int base, uint64_t *number);
