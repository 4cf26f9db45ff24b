/* Small files that people type or save: tokens, keys, rules and variables. */
#pragma once

#include "base/error.h"

/* Takes off a byte order mark, and makes each line end with a newline alone. */
void text_file_tidy(char *text);

/* Reads all of `path`, or of standard input for "-", and tidies it. Errors call the file "it". */
MUST_CHECK struct error *text_file_read(const char *path, size_t max_bytes, char **text);
