#include "api/mcp/file_tools.h"

#include "api/mcp/replace.h"
#include "base/text.h"
#include "base/utf8.h"

static enum encoding encoding_of(const json_t *arguments)
{
    return text_equal(json_text_at(arguments, "encoding") ?: "", "base64") ? ENCODING_BASE64
                                                                           : ENCODING_UTF8;
}

static struct error *download_to_buffer(void *buffer, struct span piece)
{
    struct buffer *bytes = buffer;
    buffer_append(bytes, piece.data, piece.size);
    return bytes->size > ANSWER_BYTES_MAX + 1
               ? error_guest("the guest sends more than it was asked for")
               : NULL;
}

/* Gives one byte more than `length` if the file goes on. */
static struct error *download(struct sandbox *sandbox, const json_t *arguments, size_t length,
                              struct buffer *bytes)
{
    AUTO_JSON json_t *query =
        json_pack("{s:O, s:O*, s:I}", "path", json_object_get(arguments, "path"), "offset",
                  json_object_get(arguments, "offset"), "length", (json_int_t)length + 1);
    TRY(client_transfer(sandbox->client,
                        &(struct transfer){"GET", .download = download_to_buffer,
                                           .download_context = bytes, .query = query},
                        "/v1/vms/%s/files", sandbox->vm));
    return bytes->failed ? error_no_memory() : NULL;
}

static struct error *upload_from_span(void *span, void *room, size_t size, size_t *count)
{
    struct span *rest = span;
    if ((*count = MIN(size, rest->size))) {
        memcpy(room, rest->data, *count);
        span_advance(rest, *count);
    }
    return NULL;
}

static struct error *upload(struct sandbox *sandbox, const json_t *arguments, struct span content)
{
    AUTO_JSON json_t *query = json_pack("{s:O, s:O*}", "path", json_object_get(arguments, "path"),
                                        "mode", json_object_get(arguments, "mode"));
    return client_transfer(sandbox->client,
                           &(struct transfer){"PUT", .upload = upload_from_span,
                                              .upload_context = &content, .query = query},
                           "/v1/vms/%s/files", sandbox->vm);
}

struct error *read_tool(struct sandbox *sandbox, json_t *arguments, struct answer *answer)
{
    int64_t offset = json_integer_at(arguments, "offset", 0);
    size_t length = (size_t)json_integer_at(arguments, "length", ANSWER_BYTES_DEFAULT);
    AUTO_BUFFER struct buffer bytes = {0};
    TRY(download(sandbox, arguments, length, &bytes));
    struct span shown = {bytes.data, MIN(bytes.size, length)};
    if (bytes.size > length && encoding_of(arguments) == ENCODING_UTF8)
        shown.size = utf8_whole_size(shown) ?: shown.size;
    AUTO_JSON json_t *text = json_from_bytes(shown, encoding_of(arguments));
    buffer_append(&answer->text, json_string_value(text), json_string_length(text));
    answer->text.failed |= !text;
    if (bytes.size > length)
        answer_append_owned(answer, text_format("\n[the file goes on at offset %lld]",
                                                (long long)offset + (long long)shown.size));
    return NULL;
}

struct error *write_tool(struct sandbox *sandbox, json_t *arguments, struct answer *answer)
{
    AUTO_BUFFER struct buffer storage = {0};
    struct span content;
    TRY(json_to_bytes(json_object_get(arguments, "content"), encoding_of(arguments), &storage,
                      &content));
    answer_append_owned(answer, text_format("Wrote %zu bytes.", content.size));
    return upload(sandbox, arguments, content);
}

static struct span span_at(const json_t *object, const char *key)
{
    const json_t *text = json_object_get(object, key);
    return (struct span){(const uint8_t *)json_string_value(text), json_string_length(text)};
}

struct error *edit_tool(struct sandbox *sandbox, json_t *arguments, struct answer *answer)
{
    AUTO_BUFFER struct buffer before = {0}, after = {0};
    struct replacement replacement = {span_at(arguments, "old_text"),
                                      span_at(arguments, "new_text"),
                                      json_true_at(arguments, "replace_all"), ANSWER_BYTES_MAX};
    size_t count = 0;
    TRY(download(sandbox, arguments, ANSWER_BYTES_MAX, &before));
    TRY(replace_text(buffer_span(&before), replacement, &after, &count));
    answer_append_owned(answer,
                        text_format("Replaced it in %zu place%s.", count, count == 1 ? "" : "s"));
    return upload(sandbox, arguments, buffer_span(&after));
}

struct error *list_tool(struct sandbox *sandbox, json_t *arguments, struct answer *answer)
{
    AUTO_JSON json_t *query =
        json_pack("{s:s, s:O*}", "path", json_text_at(arguments, "path") ?: ".", "after",
                  json_object_get(arguments, "after"));
    TRY(client_transfer(sandbox->client,
                        &(struct transfer){"GET", .answer = &answer->structured, .query = query},
                        "/v1/vms/%s/dir", sandbox->vm));
    size_t index;
    json_t *entry;
    json_array_foreach(json_object_get(answer->structured, "entries"), index, entry) {
        const char *target = json_text_at(entry, "target");
        answer_append_owned(
            answer,
            text_format("%-9s %s %10lld %s%s%s\n", json_text_at(entry, "type"),
                        json_text_at(entry, "mode"), (long long)json_integer_at(entry, "size", 0),
                        json_text_at(entry, "name"), target ? " -> " : "", target ? target : ""));
    }
    const char *next = json_text_at(answer->structured, "next");
    if (next || !index)
        answer_append_owned(answer, next ? text_format("[there are more after \"%s\"]", next)
                                         : strdup("[empty]"));
    return NULL;
}
