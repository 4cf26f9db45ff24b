#include "api/cli/id_prefix.h"

#include "api/cli/arguments.h"
#include "base/text.h"

/* Every id's digits begin with a 1, and "vm-1" or "vm-123" is more likely a name that has gone. */
#define DIGITS_MIN 3

/*
 * An id begins with the time, and seven digits tell it to the second. If what a shorter prefix
 * stood for has gone, the prefix would come to mean the next one.
 */
#define DESTRUCTIVE_DIGITS_MIN 7

static const struct kind {
    const char *placeholder, *list, *prefix;
} kinds[] = {
    {"VM", "vms", ID_PREFIX_VM},
    {"SNAPSHOT", "snapshots", ID_PREFIX_SNAPSHOT},
    {"TOKEN", "tokens", ID_PREFIX_TOKEN},
    {"VOLUME", "volumes", ID_PREFIX_VOLUME},
    {"APPROVAL", "approvals", ID_PREFIX_APPROVAL},
    {"HOST", "hosts", ID_PREFIX_HOST},
};

static bool may_start_id(const char *digits)
{
    size_t length = strlen(digits);
    return digits[0] >= '1' && digits[0] <= '9' && length >= DIGITS_MIN && length < ID_LENGTH &&
           !digits[strspn(digits, ID_DIGITS)];
}

struct error *id_prefix_find(struct client *client, const char *list, const char *kind,
                             const char *text, struct id *id)
{
    const char *digits = text_after(text, kind) ?: text, *found = NULL, *other = NULL;
    AUTO_JSON json_t *items = NULL;
    if (!may_start_id(digits))
        return NULL;
    /* If this fails, so will the call itself, with a better message. */
    error_free(client_list(client, list, NULL, &items));
    size_t index;
    json_t *item;
    json_array_foreach(items, index, item) {
        const char *whole = json_text_at(item, "id") ?: "";
        if (text_equal(json_text_at(item, "name") ?: "", text))
            return NULL;
        if (text_after(text_after(whole, kind) ?: "", digits))
            *(found ? &other : &found) = whole;
    }
    if (other)
        return error_input("ambiguous_id", "\"%s\" starts several ids, such as %s and %s", text,
                           found, other);
    *id = id_from_text(found);
    return NULL;
}

static struct error *find_by_placeholder(struct client *client, const char *placeholder,
                                         const char *text, struct id *id)
{
    for (const struct kind *kind = kinds; kind < kinds + ARRAY_SIZE(kinds); kind++)
        if (text_equal(kind->placeholder, placeholder))
            return id_prefix_find(client, kind->list, kind->prefix, text, id);
    return NULL;
}

static struct error *complete_flag(struct invocation *invocation, const struct flag *flag)
{
    json_t *given = json_object_get(invocation->flags, flag->name);
    if (!flag->value_name || text_equal(flag->value_name, "HOST")) /* in a flag, a DNS name */
        return NULL;
    for (size_t i = 0; i < (json_is_string(given) ? 1 : json_array_size(given)); i++) {
        json_t *value = json_array_get(given, i) ?: given;
        struct id id = {0};
        TRY(find_by_placeholder(invocation->client, flag->value_name, json_string_value(value),
                                &id));
        if (id.text[0] && json_string_set(value, id.text) < 0)
            return error_no_memory();
    }
    return NULL;
}

static struct error *check_long_enough(const struct verb *verb, const char *text,
                                       const struct id *id)
{
    static const char *const destructive[] = {"rm",    "kill",   "stop",   "reboot",
                                              "reset", "revoke", "approve"};
    const char *digits = strchr(text, '-') ? strchr(text, '-') + 1 : text;
    for (size_t i = 0; i < ARRAY_SIZE(destructive); i++)
        if (text_equal(verb->name, destructive[i]) && strlen(digits) < DESTRUCTIVE_DIGITS_MIN)
            return error_input(
                "ambiguous_id",
                "%s needs %d digits of an id, since the first are only a date; did you mean %s?",
                verb->name, DESTRUCTIVE_DIGITS_MIN, id->text);
    return NULL;
}

struct error *id_prefix_complete(const struct verb *verb, struct invocation *invocation)
{
    for (size_t i = 0; i < VERB_FLAG_TABLES_MAX && verb->flags[i]; i++)
        for (const struct flag *flag = verb->flags[i]; flag->name; flag++)
            TRY(complete_flag(invocation, flag));
    for (size_t i = 0; i < invocation->operand_count; i++) {
        struct id id = {0};
        TRY(find_by_placeholder(invocation->client, arguments_operand_name(verb, i).text,
                                invocation->operands[i], &id));
        if (!id.text[0])
            continue;
        TRY(check_long_enough(verb, invocation->operands[i], &id));
        json_t *kept = json_string(id.text);
        if (json_array_append_new(invocation->whole_ids, kept) < 0)
            return error_no_memory();
        invocation->operands[i] = (char *)json_string_value(kept);
    }
    return NULL;
}
