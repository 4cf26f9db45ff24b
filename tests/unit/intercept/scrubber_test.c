#include "gateway/intercept/encodings.h"
#include "tests/unit/unit.h"

static void assert_scrubbed(struct scrubber *scrubber, const char *text, const char *expected)
{
    for (size_t piece = 1; piece <= strlen(text); piece++) {
        AUTO_BUFFER struct buffer output = {0};
        struct scrub_stream stream = {0};
        for (struct span rest = text_span(text); rest.size;) {
            struct span next = {rest.data, MIN(piece, rest.size)};
            scrub_feed(scrubber, &stream, next, &output);
            span_advance(&rest, next.size);
        }
        scrub_finish(&stream, &output);
        buffer_append(&output, "", 1);
        ck_assert_str_eq((char *)output.data, expected);
    }
}

static void assert_masked(struct scrubber *scrubber, const char *text)
{
    AUTO_FREE char *mask = strdup(text);
    assert_scrubbed(scrubber, text, memset(mask, '*', strlen(text)));
}

TEST(patterns_that_overlap_or_nest_are_all_masked)
{
    AUTO(scrubber_free) struct scrubber *scrubber = scrubber_new();
    ck_assert(scrubber_add(scrubber, text_span("abab")));
    assert_scrubbed(scrubber, "aabababa xbcx", "a******a xbcx");
    ck_assert(scrubber_add(scrubber, text_span("xbcdy")));
    ck_assert(scrubber_add(scrubber, text_span("bc")));
    assert_scrubbed(scrubber, "xbcdx xbcdy ababc aba", "x**dx ***** ***** aba");
}
END_TEST

static size_t held_of(struct scrubber *scrubber, const char *first, const char *second)
{
    AUTO_BUFFER struct buffer output = {0};
    struct scrub_stream stream = {0};
    scrub_feed(scrubber, &stream, text_span(first), &output);
    scrub_feed(scrubber, &stream, text_span(second), &output);
    size_t held = strlen(first) + strlen(second) - output.size;
    scrub_finish(&stream, &output);
    return held;
}

TEST(the_last_word_is_held_whether_or_not_it_begins_a_pattern)
{
    AUTO(scrubber_free) struct scrubber *scrubber = scrubber_new();
    ck_assert_uint_eq(held_of(scrubber, "a s", "ec"), 0);
    ck_assert(scrubber_add(scrubber, text_span("secret")));
    ck_assert_uint_eq(held_of(scrubber, "a s", "ec"), 3);
    ck_assert_uint_eq(held_of(scrubber, "a X", "-9"), 3);
    ck_assert_uint_eq(held_of(scrubber, "a long", "erword"), 5);
    ck_assert_uint_eq(held_of(scrubber, "a sec", "\"}"), 0);

    ck_assert(scrubber_add(scrubber, text_span("two words!")));
    ck_assert_uint_eq(held_of(scrubber, "a sec", "\"}"), 7);
    ck_assert_uint_eq(held_of(scrubber, "two", "\n"), 0);
}
END_TEST

TEST(base64_is_masked_at_each_alignment_and_in_both_alphabets)
{
    AUTO(scrubber_free) struct scrubber *scrubber = scrubber_new();
    ck_assert(scrubber_add_value(scrubber, "top???secret"));
    assert_scrubbed(scrubber, "dG9wPz8/c2VjcmV0", "****************");
    assert_scrubbed(scrubber, "dG9wPz8_c2VjcmV0", "****************");
    assert_scrubbed(scrubber, "OnRvcD8/P3NlY3JldA==", "On***************A==");
    assert_scrubbed(scrubber, "dTp0b3A/Pz9zZWNyZXQ=", "dTp***************Q=");
}
END_TEST

TEST(percent_and_json_escapes_are_masked)
{
    AUTO(scrubber_free) struct scrubber *scrubber = scrubber_new();
    ck_assert(scrubber_add_value(scrubber, " a/b \"<é😀! "));
    assert_masked(scrubber, "a/b \"<é😀!");
    assert_masked(scrubber, "a%2Fb%20%22%3C%C3%A9%F0%9F%98%80%21");
    assert_masked(scrubber, "a%2fb%20%22%3c%c3%a9%f0%9f%98%80%21");
    assert_masked(scrubber, "a%2Fb+%22%3C%C3%A9%F0%9F%98%80%21");
    assert_masked(scrubber, "a/b%20%22%3C%C3%A9%F0%9F%98%80%21");
    assert_masked(scrubber, "a%2Fb%20%22%3C%C3%A9%F0%9F%98%80!");
    assert_masked(scrubber, "a/b \\\"<é😀!");
    assert_masked(scrubber, "a/b \\\"\\u003cé😀!");
    assert_masked(scrubber, "a/b \\\"<\\u00e9\\ud83d\\ude00!");
    assert_masked(scrubber, "a\\/b \\\"<\\u00e9\\ud83d\\ude00!");
}
END_TEST

TEST(patterns_past_the_limit_are_refused)
{
    AUTO(scrubber_free) struct scrubber *scrubber = scrubber_new();
    AUTO_FREE uint8_t *zeros = calloc(SCRUBBER_BYTES_MAX, 1);
    ck_assert(scrubber_add(scrubber, (struct span){zeros, SCRUBBER_BYTES_MAX - 10}));
    ck_assert(scrubber_add(scrubber, (struct span){zeros, 10}));
    ck_assert(!scrubber_add(scrubber, text_span("x")));
    ck_assert(!scrubber_add(scrubber, (struct span){zeros, 1}));
    ck_assert(scrubber_add(scrubber, (struct span){zeros, 10}));
}
END_TEST

TEST(the_size_does_not_tell_what_two_patterns_have_in_common)
{
    AUTO(scrubber_free) struct scrubber *scrubber = scrubber_new();
    ck_assert(scrubber_add(scrubber, text_span("secret")));
    ck_assert(scrubber_add(scrubber, text_span("second")));
    ck_assert_uint_eq(scrubber_size(scrubber), 12);
    ck_assert(scrubber_add(scrubber, text_span("sec")));
    ck_assert(scrubber_add(scrubber, text_span("secret")));
    ck_assert_uint_eq(scrubber_size(scrubber), 15);
}
END_TEST
