#include "api/cli/dockerignore.h"

#include <ctype.h>
#include <regex.h>
#include <sys/queue.h>

#include "api/cli/text_file.h"
#include "base/text.h"

#define WILDCARDS "*?[\\"

struct pattern {
    SLIST_ENTRY(pattern) link;
    bool includes; /* it began with "!" */
    regex_t expression;
    char text[];
};

/* The last line first, since the last one that matches decides. */
struct dockerignore {
    SLIST_HEAD(, pattern) patterns;
};

static char *trim(char *text)
{
    for (char *end = strchr(text, '\0'); end > text && isspace((unsigned char)end[-1]);)
        *--end = '\0';
    while (isspace((unsigned char)*text))
        text++;
    return text;
}

/* As Go's filepath.Clean, and without a slash at the start. `clean` has room for `path`. */
static void clean_path(char *path, char *clean)
{
    bool is_absolute = *path == '/';
    char *end = clean;
    size_t depth = 0;
    *end = '\0';
    for (const char *part; (part = strsep(&path, "/"));) {
        bool is_up = text_equal(part, "..");
        if (is_up && depth) {
            depth--;
            *(end = strrchr(clean, '/') ?: clean) = '\0';
        } else if (*part && !text_equal(part, ".") && !(is_up && is_absolute)) {
            depth += !is_up;
            end = stpcpy(end == clean ? end : stpcpy(end, "/"), part);
        }
    }
}

/* It matches a path, and all that lies below one. */
static void translate(const char *pattern, struct buffer *expression)
{
    buffer_append_text(expression, "^");
    for (const char *at = pattern; *at; at++) {
        if (text_after(at, "**")) {
            bool is_suffix = at == pattern && at[2] != '/' && !strpbrk(at + 2, WILDCARDS);
            at += at[2] == '/' ? 2 : 1;
            buffer_append_text(expression, !at[1] || is_suffix ? ".*" : "(.*/)?");
        } else if (*at == '*' || *at == '?') {
            buffer_append_text(expression, *at == '*' ? "[^/]*" : "[^/][\x80-\xbf]*");
        } else if (*at == '[' && strchr(at, ']')) {
            buffer_append(expression, at, strcspn(at, "]") + 1);
            at = strchr(at, ']');
        } else {
            bool is_escaped = *at == '\\' && at[1];
            at += is_escaped;
            if (strchr(is_escaped ? ".+()|{}$^*?[\\" : ".+()|{}$^", *at))
                buffer_append_text(expression, "\\");
            buffer_append(expression, at, 1);
        }
    }
    buffer_append(expression, "(/|$)", sizeof "(/|$)");
}

static struct error *add_line(struct dockerignore *ignore, char *line)
{
    if (*line == '#' || !*(line = trim(line)))
        return NULL;
    AUTO_BUFFER struct buffer expression = {0};
    AUTO_FREE struct pattern *pattern = malloc(sizeof *pattern + strlen(line) + 1);
    if (!pattern)
        return error_no_memory();
    pattern->includes = *line == '!';
    clean_path(trim(line + pattern->includes), pattern->text);
    if (!*pattern->text)
        return NULL;
    translate(pattern->text, &expression);
    if (expression.failed)
        return error_no_memory();
    if (regcomp(&pattern->expression, (const char *)expression.data, REG_EXTENDED | REG_NOSUB))
        return error_input(NULL, "\"%s\" is not a valid pattern", pattern->text);
    SLIST_INSERT_HEAD(&ignore->patterns, pattern, link);
    pattern = NULL;
    return NULL;
}

struct error *dockerignore_parse(struct span text, struct dockerignore **ignore)
{
    AUTO(dockerignore_free) struct dockerignore *new = calloc(1, sizeof *new);
    AUTO_FREE char *copy = strndup(text.size ? (const char *)text.data : "", text.size);
    if (!new || !copy)
        return error_no_memory();
    /* Such patterns would match nothing, and the files that they name would be sent. */
    if (strlen(copy) < text.size)
        return error_input(NULL, "it is not UTF-8 text; if it is UTF-16, save it as UTF-8");
    text_file_tidy(copy);
    for (char *line, *rest = copy; (line = strsep(&rest, "\n"));)
        TRY(add_line(new, line));
    *ignore = TAKE(new);
    return NULL;
}

void dockerignore_free(struct dockerignore *ignore)
{
    for (struct pattern *pattern; ignore && (pattern = SLIST_FIRST(&ignore->patterns));) {
        SLIST_REMOVE_HEAD(&ignore->patterns, link);
        regfree(&pattern->expression);
        free(pattern);
    }
    free(ignore);
}

bool dockerignore_excludes(const struct dockerignore *ignore, const char *path)
{
    const struct pattern *pattern;
    SLIST_FOREACH(pattern, &ignore->patterns, link)
    if (regexec(&pattern->expression, path, 0, NULL, 0) == 0)
        return !pattern->includes;
    return false;
}

bool dockerignore_may_include_below(const struct dockerignore *ignore, const char *path)
{
    const struct pattern *pattern;
    SLIST_FOREACH(pattern, &ignore->patterns, link)
    {
        size_t literal = strcspn(pattern->text, WILDCARDS);
        if (pattern->includes && strncmp(pattern->text, path, MIN(literal, strlen(path))) == 0)
            return true;
    }
    return false;
}
