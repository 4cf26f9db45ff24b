#include "api/cli/env_file.h"

#include "base/text.h"

#define SPACE " \t"

static struct error *mistake(const char *problem)
{
    return error_input("usage", "%s", problem);
}

/* A quoted value may have several lines. `*rest` starts at the quote, and ends at a line's end. */
static struct error *read_quoted(char **rest, struct span *value)
{
    char quote = **rest, *from = *rest + 1, *to = from;
    value->data = (const uint8_t *)to;
    for (; *from != quote; from++) {
        if (!*from)
            return mistake("its quote is not closed");
        bool escapes = quote == '"' && *from == '\\' && from[1] && strchr("\"\\n", from[1]);
        from += escapes;
        *to++ = (char)(escapes && *from == 'n' ? '\n' : *from);
    }
    value->size = (size_t)((const uint8_t *)to - value->data);
    from += 1 + strspn(from + 1, SPACE);
    *rest = strchrnul(from, '\n');
    return from == *rest || *from == '#'
               ? NULL
               : mistake("text follows its closing quote; put the whole value in quotes");
}

static struct error *read_plain(char **rest, struct span *value)
{
    const char *start = *rest, *end = *rest = strchrnul(start, '\n');
    while (end > start && strchr(SPACE, end[-1]))
        end--;
    *value = (struct span){(const uint8_t *)start, (size_t)(end - start)};
    /* Docker takes what follows for a part of the value, and other readers for a comment. */
    for (const char *each = start; each < end; each++)
        if (*each == '#' && strchr(SPACE, each[-1]))
            return mistake("a '#' after a space may begin a comment or not; put the value in "
                           "quotes");
    return NULL;
}

static struct error *read_variable(char **rest, json_t *variables)
{
    if (text_after(*rest, "export "))
        *rest += strlen("export") + strspn(*rest + strlen("export"), SPACE);
    size_t length = strcspn(*rest, "=\n" SPACE);
    AUTO_FREE char *name = strndup(*rest, length);
    if (!name)
        return error_no_memory();
    *rest += length + strspn(*rest + length, SPACE);
    if (!length || (**rest && !strchr("=\n", **rest)))
        return mistake("it is neither KEY=VALUE nor a KEY to pass on");

    struct span value = {0};
    if (**rest == '=') {
        *rest += 1 + strspn(*rest + 1, SPACE);
        TRY((**rest == '"' || **rest == '\'' ? read_quoted : read_plain)(rest, &value));
    } else if ((value.data = (const uint8_t *)getenv(name))) {
        value.size = strlen((const char *)value.data);
    } else {
        return NULL;
    }
    return json_object_set_new(variables, name,
                               json_stringn((const char *)value.data, value.size)) < 0
               ? mistake("it is not UTF-8")
               : NULL;
}

struct error *env_file_parse(const char *text, json_t *variables)
{
    AUTO_FREE char *copy = strdup(text); /* reading a quoted value rewrites it */
    if (!copy)
        return error_no_memory();
    size_t line = 1, counted = 0;
    for (char *rest = copy; *(rest += strspn(rest, "\n" SPACE));) {
        for (; counted < (size_t)(rest - copy); counted++)
            line += text[counted] == '\n';
        if (text_after(rest, BYTE_ORDER_MARK)) /* where two files were joined */
            rest += strlen(BYTE_ORDER_MARK);
        else if (*rest == '#')
            rest = strchrnul(rest, '\n');
        else
            TRY(error_wrap(read_variable(&rest, variables), "line %zu", line));
    }
    return NULL;
}
