/* A command, a path and a user, and after them the patterns of rules; NULs part them. */
#include <fnmatch.h>

#include "api/cli/rule_text.h"
#include "api/cli/text_file.h"
#include "api/daemon/rules/pattern.h"
#include "api/daemon/rules/readings.h"
#include "api/daemon/rules/rules.h"
#include "base/text.h"
#include "tests/fuzz/fuzz.h"

#define PATTERNS_MAX 6

void fuzz_set_up(void)
{
}

void fuzz_make_seeds(void)
{
#define SEED(text) fuzz_seed((struct span){(const uint8_t *)(text), sizeof(text) - 1})
    SEED("git status; git 'push' \"$A\" 2>&1 | wc\0/work/a\0root\0git status*\0git push*\0*");
    SEED("A=b sudo -n /bin/sh -ec 'eval $(id) `id`'\0../a/./b//\0"
         "00:1\0/a/*\0A=?\0ro*");
    SEED("if cat <<-E >out\n\tid\n\tE\nthen (a && b &>c) # d\nfi \\\n<in\0/\0"
         "7\0\xef\xbb\xbf '/usr/bin/a  \"b*\"\xc2\xa0*'\r\0/a/\0{a,b} [c]\0> *\0"
         "1-80");
}

static const char *take_text(const char **rest, const char *end)
{
    const char *text = *rest;
    *rest = MIN(text + strlen(text) + 1, end);
    return text;
}

static bool is_plain(const char *text)
{
    while (*text > 0 && *text != '[')
        text++;
    return !*text;
}

static void check_pattern(const char *pattern, const char *text)
{
    uint64_t budget = RULES_STEPS_MAX, small = 20;
    bool matches = pattern_matches(pattern, text, &budget);
    CHECK(pattern_matches(pattern, text, &small) == matches || !small);
    CHECK(small <= 20 && budget <= RULES_STEPS_MAX);
    if (!budget || !is_plain(pattern) || !is_plain(text))
        return;
    CHECK(matches == (fnmatch(pattern, text, FNM_NOESCAPE) == 0));
    AUTO_FREE char *half = strndup(text, strlen(text) / 2);
    CHECK(!matches || pattern_matches_some(pattern, half));
    CHECK(matches || !pattern_matches_all(pattern, half, &budget));
}

static void check_steps(const struct script *script)
{
    CHECK(script_length(script) <= SCRIPT_STEPS_MAX);
    for (size_t i = 0; i < script_length(script); i++) {
        const struct step *step = script_step(script, i);
        CHECK(step->text < script->texts.size);
        CHECK(step->start_count >= 1 && step->start_count <= STEP_STARTS_MAX);
        size_t length = strlen(script_text(script, step));
        CHECK(step->text + length < script->texts.size);
        for (size_t start = 0; start < step->start_count; start++)
            CHECK(step->starts[start] <= length);
    }
}

/* If it is understood, no quote or comment is left open that would hide a further line. */
static void check_next_line_is_seen(const char *command)
{
    AUTO_FREE char *longer = text_format("%s \n\nlast one", command);
    AUTO_SCRIPT struct script script = {0};
    script_add_text(&script, longer);
    if (script.opaque || script.too_complex)
        return;
    CHECK(script_length(&script));
    const struct step *last = script_step(&script, script_length(&script) - 1);
    CHECK(text_equal(script_text(&script, last), "last one"));
}

static void check_normal_forms(const char *path, const char *user)
{
    AUTO_FREE char *path_again = rules_normal_path("/elsewhere", path);
    AUTO_FREE char *user_again = rules_normal_user(user), *closed = text_format("%s/", path);
    CHECK(*path == '/' && text_equal(path, path_again) && text_equal(user, user_again));
    CHECK(!path[1] || (!strstr(closed, "//") && !strstr(closed, "/./") && !strstr(closed, "/../")));
}

static void add_rule(json_t *rules, const char *pattern)
{
    size_t choice = strlen(pattern) + json_array_size(rules);
    static const char *const tools[] = {"exec", "*", "exec", "read", "port", "user", "file"};
    AUTO_JSON json_t *body =
        json_pack("{s:[{s:s, s:s, s:s}]}", "rules", "tool", tools[choice % ARRAY_SIZE(tools)],
                  "match", pattern, "action", action_names[choice % 3]);
    json_t *one = json_object_get(body, "rules");
    if (body &&
        SUCCEEDS(fields_check((const struct field[]){RULES_FIELD, {0}}, body), ERROR_INPUT) &&
        /* A stored rule may be from before a check. */
        (SUCCEEDS(rules_check(one), ERROR_INPUT) || choice % 2))
        json_array_extend(rules, one);
    SUCCEEDS(rules_check(rules), ERROR_INPUT);
}

/* A last rule that denies all can only make a verdict stricter, and a first one settles it. */
static void check_verdicts(json_t *rules, const struct tool_call *call)
{
    AUTO_JSON json_t *closed = json_copy(rules);
    AUTO_JSON json_t *denial = json_pack("{s:s, s:s}", "tool", "*", "action", "deny");
    struct verdict open = rules_judge(rules, call);
    CHECK(open.rule ? open.rule == json_array_get(rules, open.index) : open.action != ACTION_ASK);
    json_array_append(closed, denial);
    struct verdict verdict = rules_judge(closed, call);
    CHECK(verdict.action >= open.action && (verdict.rule || verdict.action == ACTION_DENY));
    if (call->script && call->script->opaque && verdict.action == ACTION_ALLOW) {
        const char *match = json_text_at(verdict.rule, "match");
        AUTO_FREE char *room = malloc(readings_bytes(match));
        const char *read = readings_of(match, room).items[0].pattern;
        CHECK(text_equal(read, "*") || text_equal(read, call->subject) ||
              text_equal(match, call->subject) ||
              text_equal(json_text_at(verdict.rule, "tool"), "user"));
    }
    json_array_insert(closed, 0, denial);
    CHECK(rules_judge(closed, call).action == ACTION_DENY);
}

/* The text as a file of rules, and the same with Windows's byte order mark and line ends. */
static void check_file(const char *text)
{
    AUTO_FREE char *plain = text_format("deny exec %s", text);
    AUTO_BUFFER struct buffer windows = {0};
    AUTO_JSON json_t *rules = json_array(), *again = json_array();
    buffer_append_text(&windows, "\ufeff");
    for (const char *next = plain; *next; next++)
        buffer_append_text(&windows, *next == '\n' ? "\r\n" : (char[]){*next, '\0'});
    buffer_append(&windows, "", 1);
    text_file_tidy(plain);
    text_file_tidy((char *)windows.data);
    bool is_read = SUCCEEDS(rule_text_add_lines(plain, rules), ERROR_INPUT);
    bool is_read_again = SUCCEEDS(rule_text_add_lines((char *)windows.data, again), ERROR_INPUT);
    CHECK(is_read == is_read_again && json_equal(rules, again));
}

void fuzz_run(struct span input)
{
    AUTO_BUFFER struct buffer texts = {0};
    buffer_append(&texts, input.data, input.size);
    buffer_append(&texts, "", 1);
    const char *rest = (const char *)texts.data, *end = rest + input.size;
    const char *command = take_text(&rest, end);
    AUTO_FREE char *path = rules_normal_path("work", take_text(&rest, end));
    AUTO_FREE char *user = rules_normal_user(take_text(&rest, end));
    AUTO_SCRIPT struct script script = {0}, words = {0};
    script_add_text(&script, command);
    script_add_words(&words, buffer_span(&texts));
    script_add_variable(&words, user, command);
    check_steps(&script);
    check_steps(&words);
    check_next_line_is_seen(command);
    check_file(command);
    check_normal_forms(path, user);

    AUTO_JSON json_t *rules = json_array();
    for (size_t i = 0; i < PATTERNS_MAX && rest < end; i++) {
        const char *pattern = take_text(&rest, end);
        check_pattern(pattern, command);
        add_rule(rules, pattern);
    }
    check_verdicts(rules, &(struct tool_call){TOOL_EXEC, command, &script, .user = user});
    check_verdicts(rules, &(struct tool_call){TOOL_EXEC | TOOL_PROCESS, command, &words,
                                              .has_variables = true, .user = user});
    check_verdicts(rules, &(struct tool_call){TOOL_FILE | TOOL_READ, path, .user = user});
    check_verdicts(rules, &(struct tool_call){TOOL_FILE | TOOL_WRITE, path, .is_tree = true});
    check_verdicts(rules, &(struct tool_call){TOOL_PORT, "80"});
}
