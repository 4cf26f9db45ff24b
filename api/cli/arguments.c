#include "api/cli/arguments.h"

#include <getopt.h>
#include <stdio.h>

#include "api/cli/docker_habits.h"
#include "api/cli/help.h"
#include "base/spelling.h"
#include "base/text.h"

enum {
    FLAGS_MAX = 64,
    FIRST_LONG_ONLY = 256, /* getopt's value for flags[0]; the others follow */
    OPERAND = 1,           /* getopt's value for a word that is no option */
};

/* A verb's flags in one list, and again in the two forms that getopt_long needs. */
struct syntax {
    const struct flag *flags[FLAGS_MAX];
    size_t count;
    struct option options[FLAGS_MAX + 1];
    char letters[2 * FLAGS_MAX + 3];
};

static void add_flag(struct syntax *syntax, const struct flag *flag)
{
    bool has_value = flag->type != FLAG_SWITCH;
    int value = flag->letter ? flag->letter : FIRST_LONG_ONLY + (int)syntax->count;
    syntax->options[syntax->count] = (struct option){flag->name, has_value, NULL, value};
    syntax->flags[syntax->count++] = flag;
    char *end = strchr(syntax->letters, '\0');
    end[0] = flag->letter;
    end[1] = flag->letter && has_value ? ':' : '\0';
}

static void build_syntax(const struct verb *verb, struct syntax *syntax)
{
    *syntax = (struct syntax){.letters = "-:"};
    for (size_t i = 0; i < VERB_FLAG_TABLES_MAX && verb->flags[i]; i++)
        for (const struct flag *flag = verb->flags[i]; flag->name; flag++)
            add_flag(syntax, flag);
    add_flag(syntax, &help_flag);
}

static const struct flag *find_flag(const struct syntax *syntax, int value)
{
    for (size_t i = 0; i < syntax->count; i++)
        if (syntax->options[i].val == value)
            return syntax->flags[i];
    return NULL;
}

struct placeholder arguments_operand_name(const struct verb *verb, size_t index)
{
    struct placeholder name = {""};
    const char *word = verb->operands ?: "";
    for (size_t i = 0; i <= index && *word; word += strspn(word, " ")) {
        if (!text_after(word, "[--]")) {
            const char *start = word + strspn(word, "[");
            snprintf(name.text, sizeof name.text, "%.*s", (int)strcspn(start, " ].|"), start);
            i++;
        }
        word += strcspn(word, " ");
    }
    return name;
}

void arguments_drop_carriage_return(char *word)
{
    size_t length = strlen(word);
    if (length && word[length - 1] == '\r')
        word[length - 1] = '\0';
}

/* A command's word, a file's name or a variable's value may really end with a carriage return. */
static void tidy_value(const char *placeholder, char *word)
{
    static const char *const exact[] = {"COMMAND", "ARGUMENT", "SOURCE",     "DESTINATION",
                                        "PATH",    "PATTERN",  "KEY[=VALUE]"};
    for (size_t i = 0; i < ARRAY_SIZE(exact); i++)
        if (text_equal(placeholder, exact[i]))
            return;
    arguments_drop_carriage_return(word);
}

static struct error *unknown_option(const struct syntax *syntax, const char *title,
                                    const char *word)
{
    const struct flag *known = text_after(word, "--") ? find_flag(syntax, optopt) : NULL;
    if (known)
        return error_input("usage", "--%s takes no value", known->name);
    char option[64];
    if (text_after(word, "--"))
        snprintf(option, sizeof option, "%.*s", (int)strcspn(word, "="), word);
    else
        snprintf(option, sizeof option, "-%c", optopt);
    const char *advice = docker_option_advice(title, option);
    if (advice)
        return error_input("usage", "unknown option %s; %s", option, advice);

    struct spelling spelling = {text_after(word, "--") ? option : word};
    for (size_t i = 0; i < syntax->count; i++)
        spelling_offer(&spelling, syntax->flags[i]->name);
    return spelling.best ? error_input("usage", "unknown option %s; did you mean --%s?",
                                       spelling.typed, spelling.best)
                         : error_input("usage", "unknown option %s", option);
}

/* Whether the operand with this index is the first word of the verb's command. */
static bool begins_command(const struct verb *verb, size_t index)
{
    return text_equal(arguments_operand_name(verb, index).text, "COMMAND");
}

struct error *arguments_parse(const struct verb *verb, const char *title, int argc, char **argv,
                              struct invocation *invocation)
{
    struct syntax syntax;
    build_syntax(verb, &syntax);
    /* The operands are gathered over the words that have been read. */
    char **operands = invocation->operands = argv + 1;
    size_t count = 0;
    optind = 0;
    while (MAX(optind, 1) < argc) {
        char *word = argv[MAX(optind, 1)];
        if (word[0] == '-' && !strchr(word, '='))
            arguments_drop_carriage_return(word);
        int value = getopt_long(argc, argv, syntax.letters, syntax.options, NULL);
        if ((invocation->has_separator = value == -1))
            break;
        if (value == OPERAND) {
            operands[count++] = optarg;
            if (begins_command(verb, count - 1))
                break;
            continue;
        }
        const struct flag *flag = find_flag(&syntax, value);
        if (value == ':')
            return error_input("usage", "%s needs a value", word);
        if (!flag)
            return unknown_option(&syntax, title, word);
        if (flag->type != FLAG_SWITCH)
            tidy_value(flag->value_name, optarg);
        TRY(flag_store(invocation->flags, flag, optarg));
    }
    for (int i = MAX(optind, 1); i < argc; i++)
        operands[count++] = argv[i];
    operands[count] = NULL;
    invocation->operand_count = count;
    for (size_t i = 0; i < count; i++)
        tidy_value(arguments_operand_name(verb, i).text, operands[i]);
    return flags_merge_env_files(invocation->flags);
}
