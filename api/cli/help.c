#include "api/cli/help.h"

#include <stdio.h>
#include <string.h>

#define HELP_COLUMN 28

const struct flag help_flag = {"help", 'h', FLAG_SWITCH, NULL, "show this help"};

static void print_flag(const struct flag *flag)
{
    int width = flag->letter ? printf("  -%c, ", flag->letter) : printf("      ");
    width += printf("--%s %s", flag->name, flag->value_name ? flag->value_name : "");
    printf("%*s%s\n", MAX(HELP_COLUMN - width, 1), "", flag->help);
}

void help_print(const struct verb *verb, const char *title)
{
    printf("Usage: %s %s %s\n\n%s.\n", title, verb->verbs ? "COMMAND" : "[OPTIONS]",
           verb->operands ? verb->operands : "", verb->summary);
    if (verb->details)
        printf("\n%s\n", verb->details);
    printf(verb->verbs ? "\nCommands:\n" : "\nOptions:\n");
    for (const struct verb *const *inner = verb->verbs; inner && *inner; inner++)
        printf("  %-10s %s\n", (*inner)->name, (*inner)->summary);
    for (size_t i = 0; i < VERB_FLAG_TABLES_MAX && verb->flags[i]; i++)
        for (const struct flag *flag = verb->flags[i]; flag->name; flag++)
            print_flag(flag);
    if (!verb->verbs)
        print_flag(&help_flag);
    if (verb->examples)
        printf("\nExamples:\n");
    for (const char *line = verb->examples; line && *line; line += strspn(line, "\n")) {
        int length = (int)strcspn(line, "\n");
        printf("  %.*s\n", length, line);
        line += length;
    }
    if (verb->verbs)
        printf("\nRun `%s COMMAND --help` for more.\n", title);
}
