#include "api/cli/dispatch.h"
#include "tests/unit/unit.h"

static char *seen;

static const struct flag flags[] = {
    {"tty", 't', FLAG_SWITCH, NULL, "", "pty"},
    {"memory", 'm', FLAG_MIB, "SIZE", "", "memory_mib"},
    {"env", 'e', FLAG_ENV, "KEY", "", "env"},
    {0},
};

static struct error *record(struct invocation *invocation)
{
    AUTO_JSON json_t *request = json_pack("{s:s}", "first", invocation->operands[0]);
    TRY(flags_to_fields(invocation, flags, request));
    seen = json_dumps(request, JSON_COMPACT);
    invocation->exit_code = (int)invocation->operand_count;
    return NULL;
}

static const struct verb verb = {
    .name = "try",
    .operands = "COMMAND",
    .flags = {flags},
    .min_operands = 1,
    .max_operands = 3,
    .failure_code = 125,
    .run = record,
};

#define RUN(...)                                                                                   \
    ({                                                                                             \
        char *words[] = {"try", __VA_ARGS__, NULL};                                                \
        verb_main(&verb, "try", ARRAY_SIZE(words) - 1, words);                                     \
    })

TEST(flags_become_fields_and_end_at_the_command)
{
    setenv("PASSED", "on", 1);
    unsetenv("UNSET");
    ck_assert_int_eq(RUN("-tm2g", "-e", "A=b=c", "--env=PASSED", "-e", "UNSET", "ls", "-m", "--x"),
                     3);
    ck_assert_str_eq(seen, "{\"first\":\"ls\",\"pty\":true,\"memory_mib\":2048,"
                           "\"env\":{\"A\":\"b=c\",\"PASSED\":\"on\"}}");
}

TEST(a_mistake_in_the_command_line_runs_nothing)
{
    ck_assert_int_eq(RUN("--nothing", "ls"), 125);
    ck_assert_int_eq(RUN("-m", "2x", "ls"), 125);
    ck_assert_int_eq(RUN("-m", "-1", "ls"), 125);
    ck_assert_int_eq(RUN("-m"), 125);
    ck_assert_int_eq(RUN("-t"), 125);
    ck_assert_int_eq(RUN("a", "b", "c", "d"), 125);
    ck_assert_ptr_null(seen);
}
