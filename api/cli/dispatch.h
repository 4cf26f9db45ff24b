/* Finds the verb that a command line names, runs it, and reports its failure. */
#pragma once

#include "api/cli/verb.h"

/* Runs `verb` with the words after `argv[0]`, which end with NULL. Returns the exit code. */
int verb_main(const struct verb *verb, const char *title, int argc, char **argv);
