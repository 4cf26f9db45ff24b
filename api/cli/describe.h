/* `cloche --describe`: the tables of verbs, from which the man pages and completion are made. */
#pragma once

#include "api/cli/verb.h"

/* Prints `verb` and all below it as JSON, and returns the exit code. */
int describe_main(const struct verb *verb);
