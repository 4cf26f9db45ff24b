/* JSON values, and how bytes and times are written in them. */
#pragma once

#include <jansson.h>
#include <time.h>

#include "base/buffer.h"
#include "base/error.h"

#define AUTO_JSON __attribute__((cleanup(json_decrefp)))

/*
 * Read a member of an object. If it is absent, or `object` is NULL, they return NULL, the fallback
 * and false.
 */
const char *json_text_at(const json_t *object, const char *key);
int64_t json_integer_at(const json_t *object, const char *key, int64_t fallback);
bool json_true_at(const json_t *object, const char *key);

/* Whether an array, which may be NULL, holds that string. */
bool json_has_text(const json_t *array, const char *text);

/* Sets a member and takes ownership of `value`. A NULL value, from a failed allocation, fails. */
MUST_CHECK struct error *json_put(json_t *object, const char *key, json_t *value);

/* Jansson refuses one, and programs on Windows write it. */
void json_skip_byte_order_mark(struct span *text);

/* Appends compact JSON and a newline. */
void json_append_line(struct buffer *buffer, const json_t *value);

enum encoding {
    ENCODING_UTF8, /* what is not UTF-8 becomes U+FFFD */
    ENCODING_BASE64,
};

json_t *json_from_bytes(struct span bytes, enum encoding encoding);

/* Makes a string, replacing invalid UTF-8. NULL gives JSON's null. */
json_t *json_from_text(const char *text);

/* The bytes that a string stands for. They may point into `string` or into `storage`. */
MUST_CHECK struct error *json_to_bytes(const json_t *string, enum encoding encoding,
                                       struct buffer *storage, struct span *bytes);

/* As in RFC 3339, in UTC, with milliseconds. Empty, or null, if the time is out of range. */
struct time_text {
    char text[48];
};

struct time_text time_to_text(int64_t unix_ms);
json_t *json_from_time(int64_t unix_ms);

/* Any time of RFC 3339. False if the text is none. */
bool time_from_text(const char *text, struct timespec *time);

int64_t unix_now_ms(void);
