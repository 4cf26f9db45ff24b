#include "api/cli/flag.h"

#include <unistd.h>

#include "api/cli/env_file.h"
#include "api/cli/quantity.h"
#include "api/cli/text_file.h"
#include "api/common/limits.h"
#include "base/text.h"

static struct error *parse_quantity(const struct flag *flag, const char *text, int64_t *number)
{
    if (flag->type == FLAG_NUMBER && !quantity_count(text, number))
        return error_input("usage", "--%s needs a whole number, not \"%s\"%s", flag->name, text,
                           text_equal(flag->name, "cpus")
                               ? "; for half a processor, give --limit cpu_percent=50"
                               : "");
    if (flag->type == FLAG_MIB && !quantity_size(text, MIB, number))
        return error_input("usage", "--%s needs a size such as 512m or 1.5g, not \"%s\"",
                           flag->name, text);
    if (flag->type != FLAG_SECONDS && flag->type != FLAG_MILLISECONDS)
        return NULL;
    if (!quantity_milliseconds(text, number))
        return error_input("usage", "--%s needs a time such as 30s, 10m or 1h30m, not \"%s\"",
                           flag->name, text);
    *number = flag->type == FLAG_SECONDS ? howmany(*number, 1000) : *number;
    return NULL;
}

static struct error *add_pair(const struct flag *flag, const char *text, json_t *pairs)
{
    const char *equals = strchrnul(text, '=');
    const char *value = *equals ? equals + 1 : flag->type == FLAG_ENV ? getenv(text) : "";
    if (value && json_object_setn_new(pairs, text, (size_t)(equals - text), json_string(value)) < 0)
        return error_input("usage", "--%s needs KEY=VALUE in UTF-8", flag->name);
    return NULL;
}

/* The key tells the unit, as in "memory_mib" and "disk_bytes_per_s". */
static bool parse_number_of_key(struct span key, const char *text, int64_t *number)
{
    if (memmem(key.data, key.size, "_mib", strlen("_mib")))
        return quantity_size(text, MIB, number);
    return quantity_count(text, number) ||
           (memmem(key.data, key.size, "bytes", strlen("bytes")) && quantity_size(text, 1, number));
}

static struct error *add_number_pair(const struct flag *flag, const char *text, json_t *pairs)
{
    const char *equals = strchrnul(text, '=');
    struct span key = {(const uint8_t *)text, (size_t)(equals - text)};
    int64_t number = 0;
    bool is_default = text_equal(equals, "=default");
    if (!*equals || !(is_default || parse_number_of_key(key, equals + 1, &number)) ||
        json_object_setn_new(pairs, text, key.size,
                             is_default ? json_null() : json_integer(number)) < 0)
        return error_input("usage", "--%s needs KEY=NUMBER or KEY=default, not \"%s\"", flag->name,
                           text);
    return NULL;
}

static struct error *add_env_file(const struct flag *flag, const char *path, json_t *pairs)
{
    AUTO_FREE char *text = NULL;
    return error_wrap(text_file_read(path, LIMIT_BODY_BYTES, &text) ?: env_file_parse(text, pairs),
                      "--%s %s", flag->name, path);
}

static json_t *absolute_path(const char *path)
{
    AUTO_FREE char *here = path[0] == '/' ? NULL : getcwd(NULL, 0);
    return here ? json_sprintf("%s/%s", here, path) : json_string(path);
}

struct error *flag_store(json_t *flags, const struct flag *flag, const char *text)
{
    json_t *value = json_object_get(flags, flag->name);
    int64_t number = 0;
    switch (flag->type) {
    case FLAG_SWITCH:
        return json_put(flags, flag->name, json_true());
    case FLAG_TEXT:
        return json_put(flags, flag->name, json_string_nocheck(text));
    case FLAG_PATH:
        return json_put(flags, flag->name, absolute_path(text));
    case FLAG_NUMBER:
    case FLAG_MIB:
    case FLAG_SECONDS:
    case FLAG_MILLISECONDS:
        TRY(parse_quantity(flag, text, &number));
        return json_put(flags, flag->name, json_integer(number));
    case FLAG_LIST:
        if (!value)
            TRY(json_put(flags, flag->name, value = json_array()));
        return json_array_append_new(value, json_string_nocheck(text)) < 0 ? error_no_memory()
                                                                           : NULL;
    case FLAG_LABELS:
    case FLAG_ENV:
    case FLAG_ENV_FILE:
    case FLAG_NUMBERS:
        if (!value)
            TRY(json_put(flags, flag->name, value = json_object()));
        return (flag->type == FLAG_NUMBERS    ? add_number_pair
                : flag->type == FLAG_ENV_FILE ? add_env_file
                                              : add_pair)(flag, text, value);
    }
    return NULL;
}

struct error *flags_merge_env_files(json_t *flags)
{
    json_t *from_files = json_object_get(flags, "env-file"), *given = json_object_get(flags, "env");
    if (!from_files)
        return NULL;
    return given && json_object_update(from_files, given) < 0
               ? error_no_memory()
               : json_put(flags, "env", json_incref(from_files));
}
