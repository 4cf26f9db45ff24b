#include "api/mcp/request_ids.h"

#include <ctype.h>

#include "api/common/json.h"
#include "base/text.h"

/* Also if Jansson would refuse it for a lone surrogate or for its size as an integer. */
static bool is_string_or_number(const char *text)
{
    AUTO_FREE char *plain = strdup(text);
    for (char *escape = plain; escape && (escape = strcasestr(escape, "\\ud"));)
        escape[2] = '0';
    AUTO_JSON json_t *value =
        json_loads(plain, JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, NULL);
    return json_is_string(value) || json_is_number(value);
}

static bool is_in_request(const struct request_ids *ids)
{
    return ids->depth == (ids->is_batch ? 2 : 1);
}

static void end_member(struct request_ids *ids)
{
    ids->member[ids->member_size < sizeof ids->member ? ids->member_size : 0] = '\0';
    ids->member_size = 0;
    const char *id = text_after(ids->member, "\"id\":");
    if (!id || ids->count == (ids->is_batch ? REQUEST_IDS_MAX : 1) || !is_string_or_number(id))
        return;
    buffer_append(&ids->found, id, strlen(id) + 1);
    ids->count += !ids->found.failed;
}

static void keep(struct request_ids *ids, char symbol)
{
    if (is_in_request(ids) && ids->member_size < sizeof ids->member)
        ids->member[ids->member_size++] = symbol;
}

static void scan_outside_strings(struct request_ids *ids, char symbol)
{
    bool closes = symbol == '}' || symbol == ']';
    if (is_in_request(ids) && (closes || symbol == ','))
        end_member(ids);
    else if (!isspace((uint8_t)symbol))
        keep(ids, symbol);
    ids->is_batch |= symbol == '[' && !ids->depth;
    ids->depth = ids->depth + (symbol == '{' || symbol == '[') - (ids->depth && closes);
    ids->in_string = symbol == '"';
}

void request_ids_scan(struct request_ids *ids, struct span piece)
{
    for (size_t i = 0; i < piece.size; i++) {
        char symbol = (char)piece.data[i];
        if (!ids->in_string) {
            scan_outside_strings(ids, symbol);
            continue;
        }
        keep(ids, symbol);
        ids->in_string = ids->after_backslash || symbol != '"';
        ids->after_backslash = !ids->after_backslash && symbol == '\\';
    }
}

void request_ids_finish(struct request_ids *ids)
{
    end_member(ids);
}

void request_ids_release(struct request_ids *ids)
{
    buffer_release(&ids->found);
    *ids = (struct request_ids){0};
}
