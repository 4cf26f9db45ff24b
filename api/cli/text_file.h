/* Small files that people type or save: tokens, keys, rules and variables. */
#pragma once

#include "base/error.h"

/*
 * Reads all of `path`, or of standard input for "-". The text has no byte order mark, and its lines
 * end with a newline alone. Errors call the file "it".
 */
MUST_CHECK struct error *text_file_read(const char *path, size_t max_bytes, char **text);
