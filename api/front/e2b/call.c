#include "api/front/e2b/call.h"

#include "base/text.h"

#define PAGE_ITEMS 100

struct error *member_of_type(const json_t *object, const char *name, json_type type, json_t **value)
{
    static const char *const kinds[] = {
        [JSON_OBJECT] = "an object",
        [JSON_ARRAY] = "an array",
        [JSON_STRING] = "a string",
        [JSON_TRUE] = "true or false",
    };
    json_t *member = json_object_get(object, name);
    if (!member || json_is_null(member))
        return NULL;
    if (type == JSON_TRUE ? !json_is_boolean(member) : json_typeof(member) != type)
        return error_input("invalid_field", "\"%s\" must be %s", name, kinds[type]);
    *value = member;
    return NULL;
}

struct error *member_text(const json_t *object, const char *name, const char **text)
{
    json_t *value = NULL;
    TRY(member_of_type(object, name, JSON_STRING, &value));
    if (json_string_length(value))
        *text = json_string_value(value);
    return NULL;
}

/* Python's SDK sends a timeout as it was given, which may be 30.0 or 0.5. */
struct error *member_count(const json_t *object, const char *name, int64_t *count)
{
    const json_t *value = json_object_get(object, name);
    double number = json_number_value(value);
    if (!value || json_is_null(value))
        return NULL;
    if (!json_is_number(value) || number < 0 || number > UINT32_MAX)
        return error_input("invalid_field", "\"%s\" must be a number from 0 to %u", name,
                           UINT32_MAX);
    *count = (int64_t)number + ((double)(int64_t)number < number);
    return NULL;
}

struct error *member_flag(const json_t *object, const char *name, bool *flag)
{
    json_t *value = NULL;
    TRY(member_of_type(object, name, JSON_TRUE, &value));
    if (value)
        *flag = json_is_true(value);
    return NULL;
}

struct error *unsupported(const char *what)
{
    return error_http(501, "unsupported", "Cloche does not support %s", what);
}

static bool asks_for_nothing(const json_t *value)
{
    return json_is_null(value) || json_is_false(value) ||
           (json_is_array(value) && !json_array_size(value)) ||
           (json_is_object(value) && !json_object_size(value));
}

struct error *members_check(const json_t *object, const char *const *known)
{
    const char *name;
    json_t *value;
    json_object_foreach((json_t *)object, name, value) {
        const char *const *each = known;
        while (*each && !text_equal(*each, name))
            each++;
        if (!*each && !asks_for_nothing(value))
            return error_http(501, "unsupported", "Cloche does not support \"%.100s\"", name);
    }
    return NULL;
}

bool unix_ms_from_text(const char *text, int64_t *unix_ms)
{
    struct timespec time;
    if (!text || !time_from_text(text, &time))
        return false;
    *unix_ms = (int64_t)time.tv_sec * 1000 + time.tv_nsec / 1000000;
    return true;
}

struct error *call_respond_page(struct call *call, json_t *items, const char *id_name,
                                bool newest_first)
{
    struct exchange *exchange = call->exchange;
    const char *after = exchange_parameter(exchange, "nextToken"), *last = NULL;
    uint64_t limit = PAGE_ITEMS;
    AUTO_JSON json_t *page = json_array();
    TRY(exchange_number(exchange, "limit", &limit));
    for (size_t i = 0, count = json_array_size(items); i < count; i++) {
        json_t *item = json_array_get(items, newest_first ? count - 1 - i : i);
        const char *id = json_text_at(item, id_name);
        if (after && (newest_first ? strcmp(id, after) >= 0 : strcmp(id, after) <= 0))
            continue;
        if (last && json_array_size(page) >= limit) {
            write_header_line(&exchange->headers, "X-Next-Token", last);
            break;
        }
        if (json_array_append(page, item) < 0)
            return error_no_memory();
        last = id;
    }
    return exchange_respond_json(exchange, 200, TAKE(page));
}
