#include "api/daemon/rules/pattern.h"

#include <fnmatch.h>

#include "tests/unit/unit.h"

static bool matches(const char *pattern, const char *text)
{
    uint64_t budget = 1000;
    bool result = pattern_matches(pattern, text, &budget);
    ck_assert_uint_gt(budget, 0);
    return result;
}

/* The `number`th of all texts over `letters`, from the shortest. */
static void spell(char *text, unsigned number, const char *letters)
{
    for (unsigned base = (unsigned)strlen(letters); number--; number /= base)
        *text++ = letters[number % base];
    *text = '\0';
}

TEST(every_short_pattern_matches_what_the_c_library_matches)
{
    char pattern[8], text[8];
    for (unsigned i = 0; i < 1365; i++) {
        spell(pattern, i, "a/*?");
        for (unsigned j = 0; j < 63; j++) {
            spell(text, j, "a/");
            uint64_t budget = 1000;
            if (pattern_matches(pattern, text, &budget) != (fnmatch(pattern, text, 0) == 0))
                ck_abort_msg("\"%s\" on \"%s\"", pattern, text);
        }
    }
    ck_assert_str_eq(pattern, "?????");
}

TEST(only_two_characters_are_special_and_a_question_mark_takes_a_whole_one)
{
    ck_assert(matches("[a]\\", "[a]\\") && !matches("[a]", "a") && !matches("a", "A"));
    ck_assert(matches("a*b", "a\nb"));
    ck_assert(matches("?", "é") && matches("*?b", "€b"));
    ck_assert(!matches("??", "é") && !matches("*??", "€"));
}

TEST(a_prefix_tells_whether_some_or_all_of_a_tree_can_match)
{
    uint64_t budget = 1000;
    ck_assert(pattern_matches_some("/work/*.key", "/") && pattern_matches_some("*.key", "/a/"));
    ck_assert(pattern_matches_some("/w?rk/a", "/work/"));
    ck_assert(!pattern_matches_some("/work/*", "/home/") && !pattern_matches_some("/a", "/a/"));
    ck_assert(pattern_matches_all("/work/*", "/work/a/", &budget));
    ck_assert(!pattern_matches_all("/work/*", "/", &budget));
    ck_assert(!pattern_matches_all("/work/*/", "/work/a/", &budget));
}

TEST(many_stars_cost_no_more_than_the_product_of_the_lengths_and_the_budget_ends_that)
{
    char pattern[1024] = "", text[4096] = "";
    memset(text, 'a', sizeof text - 1);
    for (size_t i = 0; i < 1000; i++)
        pattern[i] = i % 2 && i < 500 ? '*' : 'a';
    pattern[1000] = 'b';
    uint64_t budget = sizeof pattern * sizeof text;
    ck_assert(!pattern_matches(pattern, text, &budget));
    ck_assert_uint_gt(budget, 0);
    budget = 5000;
    ck_assert(!pattern_matches(pattern, text, &budget));
    ck_assert_uint_eq(budget, 0);
}
