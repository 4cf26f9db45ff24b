#include "api/cli/quantity.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#define DIGITS_MAX 18
#define QUANTITY_MAX (INT64_MAX / 1024)

struct unit {
    const char *names; /* each with a space after it */
    uint64_t scale;
};

static const struct unit time_units[] = {
    {"ms msec millisecond milliseconds ", 1},
    {"s sec secs second seconds ", 1000},
    {"m min mins minute minutes ", 60000},
    {"h hr hrs hour hours ", 3600000},
    {"d day days ", 86400000},
    {"w week weeks ", 604800000},
    {0},
};

static const struct unit size_units[] = {
    {"b ", 1},
    {"k kb ki kib ", KIB},
    {"m mb mi mib ", MIB},
    {"g gb gi gib ", GIB},
    {"t tb ti tib ", 1024 * GIB},
    {0},
};

/* Not a double, which would round 0.1 s up to 101 ms. */
struct decimal {
    uint64_t digits, divisor;
};

static void skip_spaces(const char **text)
{
    *text += strspn(*text, " \t");
}

static bool read_decimal(const char **text, struct decimal *number)
{
    size_t count = 0;
    bool is_fraction = false;
    *number = (struct decimal){0, 1};
    skip_spaces(text);
    for (; isdigit((unsigned char)**text) || (**text == '.' && !is_fraction); ++*text) {
        if (**text == '.') {
            is_fraction = true;
            continue;
        }
        if (++count > DIGITS_MAX)
            return false;
        number->digits = number->digits * 10 + (uint64_t)(**text - '0');
        number->divisor *= is_fraction ? 10 : 1;
    }
    skip_spaces(text);
    return count > 0;
}

/* Its scale, or `bare` if no unit follows, or 0 for an unknown one. */
static uint64_t read_unit(const char **text, const struct unit *units, uint64_t bare)
{
    const char *word = *text;
    while (isalpha((unsigned char)**text))
        ++*text;
    size_t length = (size_t)(*text - word);
    skip_spaces(text);
    for (; length && units->names; units++)
        for (const char *name = units->names; *name; name = strchr(name, ' ') + 1)
            if (strncasecmp(name, word, length) == 0 && name[length] == ' ')
                return units->scale;
    return length ? 0 : bare;
}

/* Adds `number` times `scale` to `total`, which counts in `unit`. */
static bool add_scaled(struct decimal number, uint64_t scale, uint64_t unit, int64_t *total)
{
    unsigned __int128 product = (unsigned __int128)number.digits * scale,
                      divisor = (unsigned __int128)number.divisor * unit,
                      sum = (product + divisor - 1) / divisor + (uint64_t)*total;
    *total = (int64_t)sum;
    return scale && sum <= QUANTITY_MAX;
}

bool quantity_count(const char *text, int64_t *count)
{
    struct decimal number;
    /* "1.000" may be meant as a thousand. */
    if (!read_decimal(&text, &number) || *text || number.digits % number.divisor ||
        number.divisor > 100)
        return false;
    *count = (int64_t)(number.digits / number.divisor);
    return true;
}

bool quantity_milliseconds(const char *text, int64_t *milliseconds)
{
    struct decimal number;
    *milliseconds = 0;
    /* The 30 of "1h30" has no unit that everybody would agree on. */
    for (uint64_t bare = 1000; read_decimal(&text, &number); bare = 0) {
        bool has_unit = isalpha((unsigned char)*text);
        if (!add_scaled(number, read_unit(&text, time_units, bare), 1, milliseconds))
            return false;
        if (!*text || !has_unit)
            return !*text;
    }
    return false;
}

bool quantity_size(const char *text, uint64_t unit, int64_t *size)
{
    struct decimal number;
    *size = 0;
    return read_decimal(&text, &number) &&
           add_scaled(number, read_unit(&text, size_units, unit), unit, size) && !*text;
}
