#include "base/spelling.h"
#include "tests/unit/unit.h"

TEST(a_slip_finds_its_word_and_a_stranger_finds_none)
{
    static const char *const words[] = {"exec", "events", "rm", "timeout_ms", "memory_mib", "cwd"};
    static const char *const cases[][2] = {
        {"exce", "exec"},
        {"exex", "exec"},
        {"EXEC", "exec"},
        {"event", "events"},
        {"timeout", "timeout_ms"},
        {"timeoutMs", "timeout_ms"},
        {"timeout_s", "timeout_ms"},
        {"memory", "memory_mib"},
        {"cdw", "cwd"},
        {"", "none"},
        {"mv", "none"},
        {"deploy", "none"},
        {"a-word-that-is-far-longer-than-any-that-would-be-compared-whole", "none"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct spelling spelling = {cases[i][0]};
        for (size_t j = 0; j < ARRAY_SIZE(words); j++)
            spelling_offer(&spelling, words[j]);
        ck_assert_str_eq(spelling.best ?: "none", cases[i][1]);
    }
}
END_TEST
