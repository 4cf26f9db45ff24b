#include "api/cli/dispatch.h"

#include <errno.h>
#include <stdio.h>

#include "api/cli/arguments.h"
#include "api/cli/client_flags.h"
#include "api/cli/docker_habits.h"
#include "api/cli/help.h"
#include "api/cli/id_prefix.h"
#include "base/log.h"
#include "base/spelling.h"
#include "base/text.h"

#define TITLE_BYTES 64

static struct error *run_parsed(const struct verb *verb, struct invocation *invocation)
{
    if (invocation->operand_count < verb->min_operands)
        return error_input("usage", "expected %s", verb->operands);
    if (invocation->operand_count > verb->max_operands)
        return error_input("usage", "unexpected argument \"%s\"",
                           invocation->operands[verb->max_operands]);
    for (size_t i = 0; i < VERB_FLAG_TABLES_MAX; i++) {
        if (verb->flags[i] != client_flags)
            continue;
        TRY(client_config_from_flags(invocation->flags, &invocation->config));
        TRY(client_new(&invocation->config, &invocation->client));
        TRY(id_prefix_complete(verb, invocation));
    }
    TRY(verb->run(invocation));
    return fflush(stdout) != 0 ? error_host(errno, "write the output") : NULL;
}

/* A carriage return would make the terminal write over the word that has it. */
static void print_error(const char *message)
{
    fputs("cloche: ", stderr);
    for (; *message; message += *message == '\r') {
        int length = (int)strcspn(message, "\r");
        fprintf(stderr, "%.*s%s", length, message, message[length] ? "\\r" : "");
        message += length;
    }
    fputs("\n", stderr);
}

static int run_leaf(const struct verb *verb, const char *title, int argc, char **argv)
{
    AUTO_JSON json_t *flags = json_object(), *whole_ids = json_array();
    struct invocation invocation = {flags, .whole_ids = whole_ids};
    struct error *error = arguments_parse(verb, title, argc, argv, &invocation);
    if (!error && json_true_at(flags, "help"))
        help_print(verb, title);
    else if (!error)
        error = run_parsed(verb, &invocation);
    client_free(invocation.client);
    client_config_release(&invocation.config);
    if (!error)
        return invocation.exit_code;

    bool misused = text_equal(error->code, "usage");
    print_error(error->message);
    error_free(error);
    if (misused)
        fprintf(stderr, "See `%s --help`.\n", title);
    if (invocation.exit_code)
        return invocation.exit_code;
    return verb->failure_code ? verb->failure_code : misused ? 2 : 1;
}

static const struct verb *find_inner(const struct verb *verb, const char *word)
{
    for (const struct verb *const *inner = verb->verbs; *inner; inner++)
        if (text_equal(word, (*inner)->name) || text_equal(word, (*inner)->alias ?: (*inner)->name))
            return *inner;
    return NULL;
}

static int refuse_command(const struct verb *verb, const char *title, const char *word)
{
    struct spelling spelling = {word};
    for (const struct verb *const *inner = verb->verbs; *inner; inner++)
        spelling_offer(&spelling, (*inner)->name);
    if (!verb->name)
        docker_commands_offer(&spelling);
    if (word[0] == '-')
        log_line("give the command first, and then options such as %s; see `%s --help`", word,
                 title);
    else if (spelling.best)
        log_line("unknown command \"%s\"; did you mean `%s %s`?", word, title, spelling.best);
    else
        log_line("unknown command \"%s\"; see `%s --help`", word, title);
    return 2;
}

/* NOLINTBEGIN(misc-no-recursion): no deeper than the tables of verbs. */
int verb_main(const struct verb *verb, const char *title, int argc, char **argv)
{
    if (verb->main)
        return verb->main(argc, argv);
    if (!verb->verbs)
        return run_leaf(verb, title, argc, argv);

    if (argc > 1)
        arguments_drop_carriage_return(argv[1]);
    const char *word = argc > 1 ? argv[1] : "--help";
    bool asks_help = argc > 1 && (text_equal(word, "--help") || text_equal(word, "-h"));
    if (verb->defaults_to_first && *word == '-' && !asks_help)
        return run_leaf(verb->verbs[0], title, argc, argv);
    if (text_equal(word, "--help") || text_equal(word, "-h") || text_equal(word, "help")) {
        help_print(verb, title);
        return argc > 1 ? 0 : 2;
    }
    const struct verb *inner = find_inner(verb, word);
    if (!inner)
        return refuse_command(verb, title, word);
    char inner_title[TITLE_BYTES];
    snprintf(inner_title, sizeof inner_title, "%s %s", title, inner->name);
    return verb_main(inner, inner_title, argc - 1, argv + 1);
}
/* NOLINTEND(misc-no-recursion) */
