#include "api/cli/describe.h"

#include <stdio.h>

static json_t *describe_flag(const struct flag *flag, bool names_daemon)
{
    return json_pack("{s:s, s:s#, s:s, s:s, s:b}", "name", flag->name, "letter", &flag->letter,
                     flag->letter != 0, "value", flag->value_name ?: "", "help", flag->help,
                     "names_daemon", names_daemon);
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than the tables of verbs. */
static json_t *describe_verb(const struct verb *verb)
{
    AUTO_JSON json_t *flags = json_array(), *verbs = json_array();
    for (size_t i = 0; i < VERB_FLAG_TABLES_MAX && verb->flags[i]; i++)
        for (const struct flag *flag = verb->flags[i]; flag->name; flag++)
            if (json_array_append_new(flags, describe_flag(flag, verb->flags[i] == client_flags)))
                return NULL;
    for (const struct verb *const *inner = verb->verbs; inner && *inner; inner++)
        if (json_array_append_new(verbs, describe_verb(*inner)))
            return NULL;
    return json_pack("{s:s, s:s, s:s, s:s, s:s, s:s, s:b, s:O, s:O}", "name", verb->name ?: "",
                     "alias", verb->alias ?: "", "operands", verb->operands ?: "", "summary",
                     verb->summary, "details", verb->details ?: "", "examples",
                     verb->examples ?: "", "defaults_to_first", verb->defaults_to_first, "flags",
                     flags, "verbs", verbs);
}

int describe_main(const struct verb *verb)
{
    AUTO_JSON json_t *description = describe_verb(verb);
    bool failed = !description || json_dumpf(description, stdout, JSON_INDENT(1)) < 0 ||
                  putchar('\n') == EOF || fflush(stdout) != 0;
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
