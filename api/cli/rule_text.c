#include "api/cli/rule_text.h"

#include <ctype.h>

#include "base/text.h"

#define SPACE " \t"

/* Cuts off the next word, in lower case. */
static const char *take_word(char **rest)
{
    char *word = *rest + strspn(*rest, SPACE), *end = word;
    for (; *end && !strchr(SPACE, *end); end++)
        *end = (char)tolower((uint8_t)*end);
    *rest = end + strspn(end, SPACE);
    *end = '\0';
    return word;
}

struct error *rule_text_add(const char *text, json_t *rules)
{
    AUTO_FREE char *copy = strdup(text_after(text, BYTE_ORDER_MARK) ?: text);
    if (!copy)
        return error_no_memory();
    for (char *end = copy + strlen(copy); end > copy && isspace((uint8_t)end[-1]);)
        *--end = '\0';
    char *match = copy;
    const char *action = take_word(&match), *tool = take_word(&match);
    json_t *rule =
        json_pack("{s:s, s:s, s:s}", "action", action, "tool", tool, "match", *match ? match : "*");
    if (json_array_append_new(rules, rule) < 0 || !*tool ||
        !(text_equal(action, "allow") || text_equal(action, "ask") || text_equal(action, "deny")))
        return error_input("usage",
                           "a rule is allow, ask or deny, then a tool and a pattern, in UTF-8, "
                           "such as 'deny write /etc/*', not \"%.200s\"",
                           text);
    return NULL;
}

struct error *rule_text_add_lines(char *text, json_t *rules)
{
    size_t before = json_array_size(rules), number = 0;
    for (char *line; (line = strsep(&text, "\n"));) {
        const char *start = text_after(line, BYTE_ORDER_MARK) ?: line;
        start += strspn(start, SPACE);
        number++;
        if (*start && *start != '#')
            TRY(error_wrap(rule_text_add(start, rules), "line %zu", number));
    }
    return json_array_size(rules) > before ? NULL : error_input("usage", "it has no rule");
}
