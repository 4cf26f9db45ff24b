#include "api/mcp/replace.h"

#include <string.h>

static const uint8_t *find(struct span text, struct span wanted)
{
    return text.size ? memmem(text.data, text.size, wanted.data, wanted.size) : NULL;
}

static bool has_carriage_return(struct span text)
{
    return text.size && memchr(text.data, '\r', text.size);
}

static bool ends_lines_with_crlf(struct span file)
{
    bool has_lines = false;
    for (size_t i = 0; i < file.size; i++) {
        if (file.data[i] == '\n' && (i == 0 || file.data[i - 1] != '\r'))
            return false;
        has_lines |= file.data[i] == '\n';
    }
    return has_lines;
}

static struct span with_crlf(struct span text, struct buffer *storage)
{
    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] == '\n')
            buffer_append_text(storage, "\r");
        buffer_append(storage, &text.data[i], 1);
    }
    return buffer_span(storage);
}

static struct error *check_matches(struct span file, const struct replacement *replacement)
{
    if (!replacement->old_text.size)
        return error_input("invalid_field",
                           "\"old_text\" is empty; to write a whole file, use write");
    const uint8_t *first = find(file, replacement->old_text);
    if (!first)
        return error_input(
            "invalid_field",
            "\"old_text\" is not in the file; it must match exactly, with its spaces and tabs");
    /* A second match counts even if it overlaps the first. */
    span_advance(&file, (size_t)(first + 1 - file.data));
    if (!replacement->is_for_all && find(file, replacement->old_text))
        return error_input("invalid_field", "\"old_text\" is in the file more than once; give more "
                                            "of the text around it, or set \"replace_all\"");
    return NULL;
}

static struct error *check_size(size_t size, const struct replacement *replacement)
{
    return size > replacement->bytes_max
               ? error_input("too_large", "edit is for files of up to %zu bytes; use a command",
                             replacement->bytes_max)
               : NULL;
}

struct error *replace_text(struct span file, struct replacement replacement, struct buffer *result,
                           size_t *count)
{
    AUTO_BUFFER struct buffer old_storage = {0}, new_storage = {0};
    TRY(check_size(file.size, &replacement));
    if (ends_lines_with_crlf(file) && !has_carriage_return(replacement.old_text) &&
        !has_carriage_return(replacement.new_text)) {
        replacement.old_text = with_crlf(replacement.old_text, &old_storage);
        replacement.new_text = with_crlf(replacement.new_text, &new_storage);
        if (old_storage.failed || new_storage.failed)
            return error_no_memory();
    }
    TRY(check_matches(file, &replacement));
    *count = 0;
    for (const uint8_t *match; (match = find(file, replacement.old_text)); ++*count) {
        size_t kept = (size_t)(match - file.data);
        buffer_append(result, file.data, kept);
        buffer_append(result, replacement.new_text.data, replacement.new_text.size);
        span_advance(&file, kept + replacement.old_text.size);
        TRY(check_size(result->size, &replacement));
    }
    buffer_append(result, file.data, file.size);
    return result->failed ? error_no_memory() : check_size(result->size, &replacement);
}
