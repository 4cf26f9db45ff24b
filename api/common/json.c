#include "api/common/json.h"

#include <stdio.h>
#include <string.h>
#include <time.h>

#include "api/common/base64.h"
#include "base/text.h"
#include "base/utf8.h"

const char *json_text_at(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

int64_t json_integer_at(const json_t *object, const char *key, int64_t fallback)
{
    const json_t *value = json_object_get(object, key);
    return json_is_integer(value) ? json_integer_value(value) : fallback;
}

bool json_true_at(const json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}

bool json_has_text(const json_t *array, const char *text)
{
    for (size_t i = 0; i < json_array_size(array); i++)
        if (strcmp(json_string_value(json_array_get(array, i)) ?: "", text) == 0)
            return true;
    return false;
}

struct error *json_put(json_t *object, const char *key, json_t *value)
{
    return json_object_set_new(object, key, value) < 0 ? error_no_memory() : NULL;
}

void json_skip_byte_order_mark(struct span *text)
{
    size_t size = strlen(BYTE_ORDER_MARK);
    if (text->size >= size && memcmp(text->data, BYTE_ORDER_MARK, size) == 0)
        span_advance(text, size);
}

static int append_piece(const char *piece, size_t size, void *buffer)
{
    buffer_append(buffer, piece, size);
    return 0;
}

void json_append_line(struct buffer *buffer, const json_t *value)
{
    if (json_dump_callback(value, append_piece, buffer, JSON_COMPACT | JSON_REAL_PRECISION(15)) < 0)
        buffer->failed = true;
    buffer_append_text(buffer, "\n");
}

static json_t *string_of(struct span text)
{
    return json_stringn_nocheck(text.size ? (const char *)text.data : "", text.size);
}

static json_t *repaired_string(struct span bytes)
{
    if (utf8_valid_size(bytes) == bytes.size)
        return string_of(bytes);
    AUTO_BUFFER struct buffer text = {0};
    utf8_append_repaired(&text, bytes);
    return text.failed ? NULL : string_of(buffer_span(&text));
}

json_t *json_from_bytes(struct span bytes, enum encoding encoding)
{
    if (encoding == ENCODING_UTF8 || !bytes.size)
        return repaired_string(bytes);
    size_t size = base64_encoded_size(bytes.size);
    AUTO_FREE char *text = malloc(size + 1);
    if (!text)
        return NULL;
    base64_encode(bytes, text);
    return json_stringn_nocheck(text, size);
}

json_t *json_from_text(const char *text)
{
    return text ? repaired_string((struct span){(const uint8_t *)text, strlen(text)}) : json_null();
}

struct error *json_to_bytes(const json_t *string, enum encoding encoding, struct buffer *storage,
                            struct span *bytes)
{
    const char *text = json_string_value(string);
    size_t length = json_string_length(string);
    *bytes = (struct span){(const uint8_t *)text, length};
    if (encoding == ENCODING_UTF8 || !length)
        return NULL;

    size_t size = length / 4 * 3 + 2;
    uint8_t *decoded = buffer_reserve(storage, size);
    if (!decoded)
        return error_no_memory();
    if (!base64_decode(*bytes, decoded, &size))
        return error_input("invalid_field", "not valid base64");
    *bytes = (struct span){decoded, size};
    return NULL;
}

struct time_text time_to_text(int64_t unix_ms)
{
    int milliseconds = (int)((unix_ms % 1000 + 1000) % 1000);
    time_t seconds = (unix_ms - milliseconds) / 1000;
    struct tm parts;
    struct time_text time = {""};
    size_t length =
        gmtime_r(&seconds, &parts) ? strftime(time.text, sizeof time.text, "%FT%T", &parts) : 0;
    if (length)
        snprintf(time.text + length, sizeof time.text - length, ".%03dZ", milliseconds);
    return time;
}

json_t *json_from_time(int64_t unix_ms)
{
    struct time_text time = time_to_text(unix_ms);
    return time.text[0] ? json_string(time.text) : json_null();
}

static bool read_zone(const char *text, long *offset_s)
{
    struct tm zone = {0};
    const char *end = strptime(text, "%z", &zone);
    *offset_s = zone.tm_gmtoff;
    return end && !*end;
}

bool time_from_text(const char *text, struct timespec *time)
{
    struct tm parts = {0};
    const char *rest = strptime(text, "%Y-%m-%dT%H:%M:%S", &parts);
    long fraction_ns = 0, offset_s = 0;
    if (rest && *rest == '.')
        for (long unit_ns = 100000000; *++rest >= '0' && *rest <= '9'; unit_ns /= 10)
            fraction_ns += (*rest - '0') * unit_ns;
    if (!rest || !read_zone(rest, &offset_s))
        return false;
    int day = parts.tm_mday;
    *time = (struct timespec){timegm(&parts) - offset_s, fraction_ns};
    return parts.tm_mday == day; /* timegm turns 30 February into a day of March */
}

int64_t unix_now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}
