/* Reads the words after a verb as its flags and operands. */
#pragma once

#include "api/cli/verb.h"

/* Fills in the invocation's flags and operands. It may reorder and shorten the words. */
MUST_CHECK struct error *arguments_parse(const struct verb *verb, const char *title, int argc,
                                         char **argv, struct invocation *invocation);

struct placeholder {
    char text[32];
};

/* What the help calls an operand: "VM", "FILE" or "COMMAND", without brackets or dots. */
struct placeholder arguments_operand_name(const struct verb *verb, size_t index);

/* In a script that was saved on Windows, the last word of each line ends with one. */
void arguments_drop_carriage_return(char *word);
