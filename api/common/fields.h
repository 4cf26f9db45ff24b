/* Tables that say what a request may hold, in its body and in its query. */
#pragma once

#include "api/common/json.h"

enum field_type {
    FIELD_TEXT,    /* `min` to `max` bytes, none of them NUL */
    FIELD_DATA,    /* any string */
    FIELD_NAME,    /* see name_is_valid */
    FIELD_CHOICE,  /* one of `choices` */
    FIELD_INTEGER, /* from `min` to `max` */
    FIELD_BOOLEAN,
    FIELD_TEXT_OR_INTEGER,
    FIELD_TEXTS, /* an array of at least `min`, with `max` bytes in all; in a query, repeated */
    FIELD_TEXTS_OR_BOOLEAN,
    FIELD_MAP,     /* an object of texts, with `max` bytes in all; no key is empty or has a '=' */
    FIELD_OBJECT,  /* with `members` */
    FIELD_OBJECTS, /* an array of at most `max` such objects */
    FIELD_PORT_RANGES, /* an array of 1 to `max` pairs of ports: [first, last] */
};

/* A table ends with an entry that has no name. NULL is the empty table. */
/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): in the order that tables read best. */
struct field {
    const char *name;
    enum field_type type;
    int64_t min, max;
    bool required;
    bool nullable; /* null, also inside a map, is kept; otherwise it means "absent" */
    const struct field *members;
    const char *const *choices;        /* ends with NULL */
    json_t *(*tidy)(const char *text); /* replaces a FIELD_TEXT, or each of FIELD_TEXTS */
};

/* Checks an object against a table, and removes the null members that are not `nullable`. A number
 * such as 5000.0 becomes an integer. */
MUST_CHECK struct error *fields_check(const struct field *table, json_t *object);

/* Parses and checks a request's body, which may be empty. */
MUST_CHECK struct error *fields_parse(const struct field *table, struct span body, json_t **object);

/* Adds a parameter of a query to `object`, as the type that the table gives it. */
MUST_CHECK struct error *fields_add_parameter(const struct field *table, json_t *object,
                                              const char *name, struct span value);
