#include "api/common/fields.h"

#include <inttypes.h>
#include <stdio.h>

#include "api/common/limits.h"
#include "api/common/names.h"
#include "base/spelling.h"
#include "base/text.h"

#define EXACT_DOUBLE_MAX 0x1p53

enum {
    PATH_BYTES = 160
};

/* `path` names a value in messages: "drives[0].path". */
static struct error *check_object(const struct field *table, json_t *object, const char *prefix);

static const struct field *find_field(const struct field *table, const char *name)
{
    for (const struct field *field = table; field && field->name; field++)
        if (text_equal(field->name, name))
            return field;
    return NULL;
}

static struct error *unknown_field(const struct field *table, const char *noun, const char *prefix,
                                   const char *name)
{
    struct spelling spelling = {name};
    AUTO_BUFFER struct buffer known = {0};
    for (const struct field *field = table; field && field->name; field++) {
        spelling_offer(&spelling, field->name);
        buffer_append_text(&known, known.size ? ", " : "; it takes ");
        buffer_append_text(&known, field->name);
    }
    if (spelling.best)
        return error_input("unknown_field", "unknown %s \"%s%.100s\"; did you mean \"%s%s\"?", noun,
                           prefix, name, prefix, spelling.best);
    return error_input("unknown_field", "unknown %s \"%s%.100s\"%.*s", noun, prefix, name,
                       (int)known.size, known.size ? (const char *)known.data : "");
}

/* Many programs write a whole number as 5000.0. NULL for any other value. */
static json_t *integer_for_real(const json_t *value)
{
    double number = json_real_value(value);
    return json_is_real(value) && number > -EXACT_DOUBLE_MAX && number < EXACT_DOUBLE_MAX &&
                   number == (double)(json_int_t)number
               ? json_integer((json_int_t)number)
               : NULL;
}

static const char *type_of(const json_t *value)
{
    static const char *const names[] = {
        [JSON_OBJECT] = "an object",      [JSON_ARRAY] = "an array",
        [JSON_STRING] = "a string",       [JSON_INTEGER] = "an integer",
        [JSON_REAL] = "a decimal number", [JSON_TRUE] = "true",
        [JSON_FALSE] = "false",           [JSON_NULL] = "null",
    };
    return names[json_typeof(value)];
}

static struct error *wrong_type(const char *path, const char *expected, const json_t *value)
{
    return error_input("invalid_field", "\"%s\" must be %s, not %s", path, expected,
                       type_of(value));
}

static struct error *check_size(const char *path, size_t size, int64_t max, const char *unit)
{
    if (size > (size_t)max)
        return error_input("too_large", "\"%s\" has %zu %s; the limit is %" PRId64, path, size,
                           unit, max);
    return NULL;
}

static struct error *check_text(const json_t *value, const char *path)
{
    if (!json_is_string(value))
        return wrong_type(path, "a string", value);
    if (strlen(json_string_value(value)) != json_string_length(value))
        return error_input("invalid_field", "\"%s\" must not hold a NUL character", path);
    return NULL;
}

static struct error *check_count(const struct field *field, size_t count, const char *path)
{
    return count < (size_t)field->min
               ? error_input("invalid_field", "\"%s\" must not be empty", path)
               : NULL;
}

static struct error *check_name(const json_t *value, const char *path)
{
    TRY(check_text(value, path));
    if (!name_is_valid(json_string_value(value)))
        return error_input("invalid_field",
                           "\"%s\" must be 1 to %d letters, digits, '_', '.' and '-', start with a "
                           "letter or a digit, and not look like an id",
                           path, LIMIT_NAME_BYTES);
    return NULL;
}

static struct error *check_choice(const struct field *field, const json_t *value, const char *path)
{
    TRY(check_text(value, path));
    char list[PATH_BYTES] = "";
    for (const char *const *choice = field->choices; *choice; choice++) {
        if (text_equal(*choice, json_string_value(value)))
            return NULL;
        size_t length = strlen(list);
        snprintf(list + length, sizeof list - length, "%s\"%s\"", length ? " or " : "", *choice);
    }
    return error_input("invalid_field", "\"%s\" must be %s", path, list);
}

static struct error *check_integer(const struct field *field, const json_t *value, const char *path)
{
    if (!json_is_integer(value))
        return wrong_type(path, "an integer", value);
    int64_t number = json_integer_value(value);
    if (number < field->min || number > field->max)
        return error_input("invalid_field",
                           "\"%s\" must be from %" PRId64 " to %" PRId64 ", not %" PRId64, path,
                           field->min, field->max, number);
    return NULL;
}

static struct error *check_texts(const struct field *field, json_t *array, const char *path)
{
    if (!json_is_array(array))
        return wrong_type(path, "an array of strings", array);
    size_t index, size = 0;
    json_t *item;
    json_array_foreach(array, index, item) {
        char item_path[PATH_BYTES];
        snprintf(item_path, sizeof item_path, "%.100s[%zu]", path, index);
        TRY(check_text(item, item_path));
        size += json_string_length(item) + 1;
        if (field->tidy &&
            json_array_set_new(array, index, field->tidy(json_string_value(item))) < 0)
            return error_no_memory();
    }
    TRY(check_count(field, json_array_size(array), path));
    return check_size(path, size, field->max, "bytes");
}

static struct error *check_map(const struct field *field, json_t *map, const char *path)
{
    if (!json_is_object(map))
        return wrong_type(path, "an object of strings", map);
    size_t size = 0;
    const char *key;
    json_t *value;
    json_object_foreach(map, key, value) {
        char value_path[PATH_BYTES];
        snprintf(value_path, sizeof value_path, "%.50s.%.100s", path, key);
        if (!*key || strchr(key, '='))
            return error_input("invalid_field",
                               "the key \"%.100s\" of \"%s\" is empty or has a '='", key, path);
        if (!(field->nullable && json_is_null(value)))
            TRY(check_text(value, value_path));
        size += strlen(key) + json_string_length(value) + 2;
    }
    TRY(check_size(path, json_object_size(map), LIMIT_MAP_ENTRIES, "entries"));
    return check_size(path, size, field->max, "bytes");
}

static struct error *check_port_ranges(const struct field *field, const json_t *array,
                                       const char *path)
{
    if (!json_is_array(array))
        return wrong_type(path, "an array of ranges", array);
    TRY(check_count(field, json_array_size(array), path));
    TRY(check_size(path, json_array_size(array), field->max, "items"));
    size_t index;
    json_t *range;
    json_array_foreach(array, index, range) {
        json_t *integer;
        for (size_t i = 0; i < 2; i++)
            if ((integer = integer_for_real(json_array_get(range, i))))
                json_array_set_new(range, i, integer);
        json_int_t first, last;
        if (json_unpack(range, "[II!]", &first, &last) < 0 || first < 1 || first > last ||
            last > UINT16_MAX)
            return error_input(
                "invalid_field",
                "\"%s[%zu]\" must be [first, last], with 1 <= first <= last <= 65535", path, index);
    }
    return NULL;
}

/* NOLINTBEGIN(misc-no-recursion): no deeper than the tables, whatever the request holds. */
static struct error *check_members(const struct field *field, json_t *object, const char *path)
{
    char prefix[PATH_BYTES + 1];
    snprintf(prefix, sizeof prefix, "%s.", path);
    return json_is_object(object) ? check_object(field->members, object, prefix)
                                  : wrong_type(path, "an object", object);
}

static struct error *check_objects(const struct field *field, const json_t *array, const char *path)
{
    if (!json_is_array(array))
        return wrong_type(path, "an array of objects", array);
    TRY(check_size(path, json_array_size(array), field->max, "items"));
    size_t index;
    json_t *item;
    json_array_foreach(array, index, item) {
        char item_path[PATH_BYTES];
        snprintf(item_path, sizeof item_path, "%.100s[%zu]", path, index);
        TRY(check_members(field, item, item_path));
    }
    return NULL;
}

static struct error *check_value(const struct field *field, json_t *value, const char *path)
{
    switch (field->type) {
    case FIELD_TEXT:
        TRY(check_text(value, path));
        TRY(check_count(field, json_string_length(value), path));
        return check_size(path, json_string_length(value), field->max, "bytes");
    case FIELD_DATA:
        return json_is_string(value) ? NULL : wrong_type(path, "a string", value);
    case FIELD_NAME:
        return check_name(value, path);
    case FIELD_CHOICE:
        return check_choice(field, value, path);
    case FIELD_INTEGER:
        return check_integer(field, value, path);
    case FIELD_BOOLEAN:
        return json_is_boolean(value) ? NULL : wrong_type(path, "true or false", value);
    case FIELD_TEXT_OR_INTEGER:
        return json_is_integer(value) ? check_integer(field, value, path) : check_text(value, path);
    case FIELD_TEXTS:
        return check_texts(field, value, path);
    case FIELD_TEXTS_OR_BOOLEAN:
        return json_is_boolean(value) ? NULL : check_texts(field, value, path);
    case FIELD_MAP:
        return check_map(field, value, path);
    case FIELD_OBJECT:
        return check_members(field, value, path);
    case FIELD_OBJECTS:
        return check_objects(field, value, path);
    case FIELD_PORT_RANGES:
        return check_port_ranges(field, value, path);
    }
    return NULL;
}

static struct error *check_object(const struct field *table, json_t *object, const char *prefix)
{
    const char *name;
    json_t *value;
    json_object_foreach(object, name, value)
        if (!find_field(table, name))
            return unknown_field(table, "field", prefix, name);

    for (const struct field *field = table; field && field->name; field++) {
        char path[PATH_BYTES];
        snprintf(path, sizeof path, "%s%s", prefix, field->name);
        json_t *integer = field->type == FIELD_INTEGER || field->type == FIELD_TEXT_OR_INTEGER
                              ? integer_for_real(json_object_get(object, field->name))
                              : NULL;
        if (integer)
            TRY(json_put(object, field->name, integer));
        value = json_object_get(object, field->name);
        if (value && !json_is_null(value))
            TRY(check_value(field, value, path));
        else if (field->required)
            return error_input("missing_field", "\"%s\" is required", path);
        else if (value && !field->nullable)
            json_object_del(object, field->name);
        const char *text = field->tidy ? json_text_at(object, field->name) : NULL;
        if (text)
            TRY(json_put(object, field->name, field->tidy(text)));
    }
    return NULL;
}
/* NOLINTEND(misc-no-recursion) */

struct error *fields_check(const struct field *table, json_t *object)
{
    return check_object(table, object, "");
}

struct error *fields_parse(const struct field *table, struct span body, json_t **object)
{
    json_error_t problem;
    json_skip_byte_order_mark(&body);
    if (body.size && memchr(body.data, '\0', MIN(body.size, 4)))
        return error_input("invalid_json",
                           "the body is not UTF-8; if it is UTF-16, send it as UTF-8");
    const size_t flags = JSON_DECODE_ANY | JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL;
    AUTO_JSON json_t *parsed =
        json_loadb(body.size ? (const char *)body.data : "{}", body.size ?: 2, flags, &problem);
    if (!parsed)
        return error_input("invalid_json", "the body is not JSON: %s, at line %d, column %d",
                           problem.text, problem.line, problem.column);
    if (!json_is_object(parsed))
        return error_input("invalid_json", "the body must be an object, not %s", type_of(parsed));
    TRY(fields_check(table, parsed));
    *object = TAKE(parsed);
    return NULL;
}

/* A value that does not parse as its field's type stays a string, which fields_check refuses. */
static json_t *parameter_value(const struct field *field, struct span value)
{
    /* Not checked as UTF-8, since a path in the guest need not be. */
    json_t *string = json_stringn_nocheck(value.size ? (const char *)value.data : "", value.size);
    const char *text = json_string_value(string);
    json_t *typed = NULL;
    uint64_t number;
    if (!text)
        return NULL;
    bool negative = text[0] == '-';
    if (field->type == FIELD_INTEGER && text_to_number(text + negative, 10, &number) &&
        number <= INT64_MAX)
        typed = json_integer(negative ? -(json_int_t)number : (json_int_t)number);
    if (field->type == FIELD_BOOLEAN && (text_equal(text, "true") || text_equal(text, "1")))
        typed = json_true();
    if (field->type == FIELD_BOOLEAN && (text_equal(text, "false") || text_equal(text, "0")))
        typed = json_false();
    if (!typed)
        return string;
    json_decref(string);
    return typed;
}

struct error *fields_add_parameter(const struct field *table, json_t *object, const char *name,
                                   struct span value)
{
    const struct field *field = find_field(table, name);
    if (!field)
        return unknown_field(table, "query parameter", "", name);
    if (field->type == FIELD_TEXTS) {
        if (!json_object_get(object, name))
            TRY(json_put(object, name, json_array()));
        if (json_array_append_new(json_object_get(object, name), parameter_value(field, value)) < 0)
            return error_no_memory();
        return NULL;
    }
    if (json_object_get(object, name))
        return error_input("invalid_field", "the query parameter \"%s\" is given twice", name);
    return json_put(object, name, parameter_value(field, value));
}
