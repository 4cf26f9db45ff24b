#include "api/cli/text_file.h"

#include <errno.h>
#include <stdio.h>

#include "base/text.h"

DEFINE_AUTO(FILE *, fclose)

void text_file_tidy(char *text)
{
    char *to = text;
    for (const char *from = text_after(text, BYTE_ORDER_MARK) ?: text; *from; from++)
        if (*from != '\r')
            *to++ = *from;
        else if (from[1] != '\n')
            *to++ = '\n';
    *to = '\0';
}

struct error *text_file_read(const char *path, size_t max_bytes, char **text)
{
    AUTO(fclose) FILE *opened = text_equal(path, "-") ? NULL : fopen(path, "re");
    FILE *file = text_equal(path, "-") ? stdin : opened;
    AUTO_FREE char *content = file ? calloc(1, max_bytes + 2) : NULL;
    size_t size = content ? fread(content, 1, max_bytes + 1, file) : 0;
    if (!content || ferror(file))
        return error_host(errno, "read it");
    if (size > max_bytes)
        return error_input("usage", "it is over the limit of %zu KiB", (size_t)(max_bytes / KIB));
    if (strlen(content) != size)
        return error_input("usage", "it is not UTF-8 text; if it is UTF-16, save it as UTF-8");
    text_file_tidy(content);
    *text = TAKE(content);
    return NULL;
}
