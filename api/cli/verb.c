#include "api/cli/verb.h"

#include <stdio.h>

#include "base/log.h"

const struct flag client_flags[] = {
    {"socket", 0, FLAG_TEXT, "PATH",
     "the daemon's socket (default: $CLOCHE_SOCKET, the user's or the system's)"},
    {"url", 0, FLAG_TEXT, "URL", "or its listener, or a front (default: $CLOCHE_URL)"},
    {"cacert", 0, FLAG_PATH, "FILE", "the authority to trust there (default: $CLOCHE_CACERT)"},
    {"token-file", 0, FLAG_PATH, "FILE", "act as this token (default: the text of $CLOCHE_TOKEN)"},
    {0},
};

const struct flag json_flags[] = {
    {"json", 0, FLAG_SWITCH, NULL, "print the daemon's answer as JSON"},
    {0},
};

struct error *flags_to_fields(const struct invocation *invocation, const struct flag *table,
                              json_t *request)
{
    for (const struct flag *flag = table; flag->name; flag++) {
        json_t *value = json_object_get(invocation->flags, flag->name);
        if (value && flag->field)
            TRY(json_put(request, flag->field, json_incref(value)));
    }
    return NULL;
}

static struct error *
each_operand(struct invocation *invocation, struct error *(*act)(struct client *, const char *),
             struct error *(*act_with_flags)(const struct invocation *, const char *))
{
    for (size_t i = 0; i < invocation->operand_count; i++) {
        const char *operand = invocation->operands[i];
        struct error *error =
            act ? act(invocation->client, operand) : act_with_flags(invocation, operand);
        if (error && error->kind == ERROR_HOST)
            return error;
        if (error)
            invocation->exit_code = 1;
        else
            puts(invocation->operands[i]);
        log_error(error);
    }
    return NULL;
}

struct error *for_each_operand(struct invocation *invocation,
                               struct error *(*act)(struct client *, const char *))
{
    return each_operand(invocation, act, NULL);
}

struct error *for_each_operand_with_flags(struct invocation *invocation,
                                          struct error *(*act)(const struct invocation *,
                                                               const char *))
{
    return each_operand(invocation, NULL, act);
}
