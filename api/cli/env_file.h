/* The files of --env-file: Docker's, and .env files with quotes and "export". */
#pragma once

#include "api/common/json.h"

/* Sets the text's variables in an object. No error shows a value. */
MUST_CHECK struct error *env_file_parse(const char *text, json_t *variables);
