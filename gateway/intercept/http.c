#include "gateway/intercept/http.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"

enum {
    PARSER_STOP = -1,
    PARSER_SKIP_BODY = 1,
};

bool header_is(const struct header *header, const char *name)
{
    const char *own = header->name;
    for (; *own && *name; own++, name++) {
        if ((*own == '_' ? '-' : tolower((uint8_t)*own)) != tolower((uint8_t)*name))
            return false;
    }
    return *own == *name;
}

bool header_is_among(const struct header *header, const char *const *names)
{
    while (*names && !header_is(header, *names))
        names++;
    return *names != NULL;
}

bool header_is_local(const struct header *header)
{
    static const char *const names[] = {
        "Connection", "Content-Length", "Proxy-Connection", "TE", "Transfer-Encoding", "Upgrade",
        NULL,
    };
    return header_is_among(header, names);
}

size_t head_find(const struct head *head, const char *name, const char **value)
{
    size_t count = 0;
    *value = "";
    for (size_t i = 0; i < head->count; i++) {
        if (header_is(&head->headers[i], name)) {
            *value = head->headers[i].value;
            count++;
        }
    }
    return count;
}

static int report(struct reader *reader, enum reading found)
{
    reader->found = found;
    if (found == READ_MALFORMED || found == READ_TOO_LARGE)
        return PARSER_STOP;
    http_parser_pause(&reader->parser, 1);
    return 0;
}

/* Adds to the last string, which comes in as many parts as the input did. */
static int on_text(http_parser *parser, const char *text, size_t size)
{
    struct reader *reader = parser->data;
    for (size_t i = 0; i < size; i++) {
        if (iscntrl((uint8_t)text[i]) && text[i] != '\t')
            return report(reader, READ_MALFORMED);
    }
    if (reader->strings.size + size > HEAD_BYTES_MAX || reader->string_count > 2 * HEADERS_MAX)
        return report(reader, READ_TOO_LARGE);
    buffer_append(&reader->strings, text, size);
    return 0;
}

/* Names are the odd strings, and values the even ones. */
static int on_header_part(http_parser *parser, bool is_name, const char *text, size_t size)
{
    struct reader *reader = parser->data;
    if (reader->string_count % 2 != is_name) {
        buffer_append(&reader->strings, "", 1);
        reader->string_count++;
    }
    return on_text(parser, text, size);
}

static int on_name(http_parser *parser, const char *text, size_t size)
{
    return on_header_part(parser, true, text, size);
}

static int on_value(http_parser *parser, const char *text, size_t size)
{
    return on_header_part(parser, false, text, size);
}

static bool is_token(const char *text)
{
    size_t length = 0;
    while (isalnum((uint8_t)text[length]) ||
           (text[length] && strchr("!#$%&'*+-.^_`|~", text[length])))
        length++;
    return length && !text[length];
}

/* The parser takes any name that begins like this header's for a sign of a body. */
static bool mimics_framing(const char *name)
{
    static const char real[] = "Transfer-Encoding";
    return strncasecmp(name, real, strlen(real)) == 0 && name[strlen(real)];
}

static char *trim(char *text)
{
    text += strspn(text, " \t");
    for (size_t length = strlen(text); length && isblank((uint8_t)text[length - 1]);)
        text[--length] = '\0';
    return text;
}

/* Points the head at the strings, and leaves their memory for the trailers to reuse. */
static bool collect_headers(struct reader *reader)
{
    struct head *head = &reader->head;
    buffer_append(&reader->strings, "", 1);
    if (reader->strings.failed || reader->string_count % 2)
        return false;
    char *next = (char *)reader->strings.data;
    head->text = next;
    next += strlen(next) + 1;
    for (head->count = 0; head->count < reader->string_count / 2; head->count++) {
        char *name = next, *value = name + strlen(name) + 1;
        next = value + strlen(value) + 1;
        if (!is_token(name) || mimics_framing(name))
            return false;
        head->headers[head->count] = (struct header){name, trim(value)};
    }
    reader->strings.size = reader->string_count = 0;
    return true;
}

/* The headers must give one framing in its plainest form, and the parser must have seen the same.
 */
static bool collect_framing(struct head *head, const http_parser *parser)
{
    const char *length, *coding;
    size_t lengths = head_find(head, "Content-Length", &length);
    size_t codings = head_find(head, "Transfer-Encoding", &coding);
    head->has_length = parser->flags & F_CONTENTLENGTH;
    head->chunked = parser->flags & F_CHUNKED;
    if (lengths + codings > 1 || lengths != head->has_length || codings != head->chunked)
        return false;
    if (head->chunked)
        return strcasecmp(coding, "chunked") == 0 && !head->old;
    return !head->has_length ||
           (text_to_number(length, 10, &head->length) && head->length == parser->content_length);
}

static int on_head(http_parser *parser)
{
    struct reader *reader = parser->data;
    struct head *head = &reader->head;
    head->old = parser->http_minor == 0;
    head->last = head->old || parser->flags & F_CONNECTION_CLOSE;
    if (parser->http_major != 1 || !collect_headers(reader) || !collect_framing(head, parser))
        return report(reader, READ_MALFORMED);
    if (parser->type == HTTP_REQUEST) {
        head->method = http_method_str(parser->method);
        return report(reader, READ_HEAD);
    }

    /* RFC 9112, section 6.3. */
    head->status = parser->status_code;
    if (head->status < 100)
        return report(reader, READ_MALFORMED);
    reader->has_body =
        !reader->answers_head && head->status >= 200 && head->status != 204 && head->status != 304;
    report(reader, READ_HEAD);
    return reader->has_body ? 0 : PARSER_SKIP_BODY;
}

static int on_body(http_parser *parser, const char *data, size_t size)
{
    struct reader *reader = parser->data;
    reader->body = (struct span){(const uint8_t *)data, size};
    return report(reader, READ_BODY);
}

static int on_end(http_parser *parser)
{
    return report(parser->data, collect_headers(parser->data) ? READ_END : READ_MALFORMED);
}

void reader_begin(struct reader *reader, enum http_parser_type type)
{
    http_parser_init(&reader->parser, type);
    reader->parser.data = reader;
    reader->head.method = NULL;
    reader->head.length = 0;
    reader->strings.size = reader->string_count = 0;
}

void reader_release(struct reader *reader)
{
    buffer_release(&reader->strings);
}

enum reading reader_next(struct reader *reader, struct span *input)
{
    static const http_parser_settings settings = {
        .on_url = on_text,
        .on_status = on_text,
        .on_header_field = on_name,
        .on_header_value = on_value,
        .on_headers_complete = on_head,
        .on_body = on_body,
        .on_message_complete = on_end,
    };
    /* To the parser, no bytes would mean the end of the connection. */
    if (!input->size)
        return READ_NOTHING;
    reader->found = READ_NOTHING;
    span_advance(input, http_parser_execute(&reader->parser, &settings, (const char *)input->data,
                                            input->size));
    switch (HTTP_PARSER_ERRNO(&reader->parser)) {
    case HPE_OK:
    case HPE_PAUSED:
        http_parser_pause(&reader->parser, 0);
        return reader->found;
    case HPE_HEADER_OVERFLOW:
        return READ_TOO_LARGE;
    default:
        return reader->found == READ_TOO_LARGE ? READ_TOO_LARGE : READ_MALFORMED;
    }
}

void write_framing(struct buffer *output, const struct head *head)
{
    char line[48];
    if (head->chunked) {
        buffer_append_text(output, "Transfer-Encoding: chunked\r\n");
    } else if (head->has_length) {
        snprintf(line, sizeof(line), "Content-Length: %" PRIu64 "\r\n", head->length);
        buffer_append_text(output, line);
    }
}

void write_body(struct buffer *output, struct span bytes, bool chunked)
{
    if (!chunked || !bytes.size) {
        buffer_append(output, bytes.data, bytes.size);
        return;
    }
    char line[24];
    snprintf(line, sizeof(line), "%zx\r\n", bytes.size);
    buffer_append_text(output, line);
    buffer_append(output, bytes.data, bytes.size);
    buffer_append_text(output, "\r\n");
}
