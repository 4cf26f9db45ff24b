#include "api/cli/printable.h"
#include "tests/unit/unit.h"

TEST(visible_text_stays_and_all_else_is_spelled_out)
{
    static const char *const cases[][2] = {
        {"", ""},
        {"src/caf\xc3\xa9 \xe6\x97\xa5.c", "src/caf\xc3\xa9 \xe6\x97\xa5.c"},
        {"\033[2J\r\n\t\x7f", "\\x1b[2J\\x0d\\x0a\\x09\\x7f"},
        {"\xc2\x9b \x9b \xe6\x97", "\\xc2\\x9b \\x9b \\xe6\\x97"},
        {"\xe2\x80\x8f", "\\xe2\\x80\\x8f"},
        {"\\x1b", "\\\\x1b"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        AUTO_FREE char *shown = printable(cases[i][0]);
        ck_assert_str_eq(shown, cases[i][1]);
    }
}
END_TEST
