#include "api/cli/env_file.h"
#include "tests/unit/unit.h"

TEST(dockers_files_and_dotenv_files_give_their_variables)
{
    static const char *const cases[][2] = {
        {"", "{}"},
        {"# note\n\n  A=1\nB=\nA=2", "{\"A\":\"2\",\"B\":\"\"}"},
        {"export A = two words  \n", "{\"A\":\"two words\"}"},
        {"A=x=y#z$HOME\\n", "{\"A\":\"x=y#z$HOME\\\\n\"}"},
        {"A=\"say \\\"hi\\\"\\n\" # note\nB='\\n #'",
         "{\"A\":\"say \\\"hi\\\"\\n\",\"B\":\"\\\\n #\"}"},
        {"KEY=\"one\ntwo\"\nB=3", "{\"KEY\":\"one\\ntwo\",\"B\":\"3\"}"},
        {"PASSED_ON\nNOT_SET_ANYWHERE\n", "{\"PASSED_ON\":\"mine\"}"},
    };
    ck_assert_int_eq(setenv("PASSED_ON", "mine", 1), 0);
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        AUTO_JSON json_t *variables = json_object();
        ck_assert_ptr_null(env_file_parse(cases[i][0], variables));
        AUTO_FREE char *text = json_dumps(variables, JSON_COMPACT);
        ck_assert_str_eq(text, cases[i][1]);
    }
}
END_TEST

TEST(a_mistake_names_its_line_and_shows_no_value)
{
    static const char *const cases[][2] = {
        {"A=1\nB: hidden", "line 2: it is neither KEY=VALUE nor a KEY to pass on"},
        {"=hidden", "line 1: it is neither KEY=VALUE nor a KEY to pass on"},
        {"A='x\ny'\nB=\"hidden", "line 3: its quote is not closed"},
        {"A=\"hidden\"more",
         "line 1: text follows its closing quote; put the whole value in quotes"},
        {"A=hidden # note",
         "line 1: a '#' after a space may begin a comment or not; put the value in quotes"},
        {"A=caf\xe9", "line 1: it is not UTF-8"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        AUTO_JSON json_t *variables = json_object();
        AUTO(error_free) struct error *error = env_file_parse(cases[i][0], variables);
        ck_assert_str_eq(error ? error->message : "", cases[i][1]);
    }
}
END_TEST
