/* What --help prints. */
#pragma once

#include "api/cli/verb.h"

extern const struct flag help_flag;

/* `title` is the words that lead to the verb, such as "cloche image ls". */
void help_print(const struct verb *verb, const char *title);
