#include "api/cli/verbs.h"
#include "base/text.h"

const struct flag rule_flags[] = {
    {"rule", 0, FLAG_LIST, "RULE", "such as 'ask exec git push*'; repeatable, and the first wins"},
    {0},
};

/* "ACTION TOOL [MATCH]", where the pattern is the rest and may have spaces. */
static struct error *add_rule(const char *text, json_t *rules)
{
    const char *action = text + strspn(text, " "), *action_end = strchrnul(action, ' ');
    const char *tool = action_end + strspn(action_end, " "), *tool_end = strchrnul(tool, ' ');
    const char *match = tool_end + strspn(tool_end, " ");
    json_t *rule =
        json_pack("{s:s%, s:s%, s:s}", "action", action, (size_t)(action_end - action), "tool",
                  tool, (size_t)(tool_end - tool), "match", *match ? match : "*");
    if (json_array_append_new(rules, rule) < 0 || !*tool)
        return error_input("usage",
                           "--rule is ACTION TOOL [PATTERN] in UTF-8, such as 'deny write "
                           "/etc/*', not \"%s\"",
                           text);
    return NULL;
}

struct error *rules_from_flags(const struct invocation *invocation, json_t *request)
{
    const json_t *texts = json_object_get(invocation->flags, "rule");
    AUTO_JSON json_t *rules = json_array();
    for (size_t i = 0; i < json_array_size(texts); i++) {
        const char *text = json_string_value(json_array_get(texts, i));
        if (json_array_size(texts) > 1 || !text_equal(text, "none"))
            TRY(add_rule(text, rules));
    }
    return texts ? json_put(request, "rules", TAKE(rules)) : NULL;
}
