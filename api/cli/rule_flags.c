#include "api/cli/rule_text.h"
#include "api/cli/text_file.h"
#include "api/cli/verbs.h"
#include "api/common/limits.h"
#include "base/text.h"

const struct flag rule_flags[] = {
    {"rule", 0, FLAG_LIST, "RULE", "such as 'ask exec git push*'; repeatable, and the first wins"},
    {"rules-file", 0, FLAG_PATH, "FILE", "a rule on each line; they come after those of --rule"},
    {0},
};

static struct error *add_file(const char *path, json_t *rules)
{
    AUTO_FREE char *text = NULL;
    TRY(text_file_read(path, LIMIT_BODY_BYTES, &text));
    return rule_text_add_lines(text, rules);
}

struct error *rules_from_flags(const struct invocation *invocation, json_t *request)
{
    const json_t *texts = json_object_get(invocation->flags, "rule");
    const char *path = json_text_at(invocation->flags, "rules-file");
    AUTO_JSON json_t *rules = json_array();
    for (size_t i = 0; i < json_array_size(texts); i++) {
        const char *text = json_string_value(json_array_get(texts, i));
        if (json_array_size(texts) > 1 || !text_equal(text, "none"))
            TRY(error_wrap(rule_text_add(text, rules), "--rule"));
    }
    if (path)
        TRY(error_wrap(add_file(path, rules), "--rules-file %s", path));
    return texts || path ? json_put(request, "rules", TAKE(rules)) : NULL;
}
