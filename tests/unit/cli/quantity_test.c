#include "api/cli/quantity.h"
#include "tests/unit/unit.h"

#define REFUSED (-1)

struct reading {
    const char *text;
    int64_t value;
};

static void expect(const struct reading *reading, bool is_read, int64_t value)
{
    ck_assert_msg((is_read ? value : REFUSED) == reading->value, "\"%s\" gives %jd", reading->text,
                  (intmax_t)(is_read ? value : REFUSED));
}

TEST(a_time_takes_units_and_fractions)
{
    static const struct reading readings[] = {
        {"90", 90000},
        {"0", 0},
        {"0.5", 500},
        {".1", 100},
        {"0.0001", 1},
        {"250ms", 250},
        {"10m", 600000},
        {"1h30m", 5400000},
        {" 2 Days ", 172800000},
        {"1.5h", 5400000},
        {"", REFUSED},
        {"m", REFUSED},
        {"-1", REFUSED},
        {"1h30", REFUSED},
        {"1 2", REFUSED},
        {"0,5", REFUSED},
        {"1month", REFUSED},
        {"1e3", REFUSED},
        {"1.2.3", REFUSED},
        {"999999999999999999w", REFUSED},
    };
    for (size_t i = 0; i < ARRAY_SIZE(readings); i++) {
        int64_t value = 0;
        bool is_read = quantity_milliseconds(readings[i].text, &value);
        expect(&readings[i], is_read, value);
    }
}
END_TEST

TEST(a_size_takes_every_spelling_of_its_unit)
{
    static const struct reading readings[] = {
        {"512", 512},      {"512m", 512},    {"1.5g", 1536},    {"1GB", 1024},
        {"1GiB", 1024},    {"1 Gi", 1024},   {"1t", 1048576},   {"1k", 1},
        {"1048577b", 2},   {"", REFUSED},    {"g", REFUSED},    {"1x", REFUSED},
        {"1g1m", REFUSED}, {"-1g", REFUSED}, {"1,5g", REFUSED}, {"999999999999999999t", REFUSED},
    };
    for (size_t i = 0; i < ARRAY_SIZE(readings); i++) {
        int64_t value = 0;
        bool is_read = quantity_size(readings[i].text, MIB, &value);
        expect(&readings[i], is_read, value);
    }
}
END_TEST

TEST(a_count_is_whole_and_unambiguous)
{
    static const struct reading readings[] = {
        {"8", 8},           {"8.0", 8},      {"08", 8},     {"0.5", REFUSED},
        {"1.000", REFUSED}, {"8k", REFUSED}, {"", REFUSED},
    };
    for (size_t i = 0; i < ARRAY_SIZE(readings); i++) {
        int64_t value = 0;
        bool is_read = quantity_count(readings[i].text, &value);
        expect(&readings[i], is_read, value);
    }
}
END_TEST
