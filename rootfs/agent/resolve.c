/* Where a path leads, for the daemon's rules. Unlike realpath, it need not exist. */
#include <errno.h>
#include <stdio.h>

#include "base/text.h"
#include "rootfs/agent/calls.h"
#include "rootfs/agent/entry.h"

#define LINKS_MAX 40

/* `real` is "" for the root. */
static struct error *walk(const char *path, bool follows_last, char real[static PATH_MAX])
{
    AUTO_FREE char *rest = strdup(path);
    char *end = real, target[PATH_MAX];
    *end = '\0';
    for (size_t at = 0, links = 0; rest;) {
        at += strspn(rest + at, "/");
        const char *part = rest + at;
        size_t length = strcspn(part, "/");
        at += length;
        if (!length)
            return NULL;
        if (length <= 2 && strspn(part, ".") == length) {
            end = length == 2 ? strrchr(real, '/') ?: real : end;
            *end = '\0';
            continue;
        }
        if ((size_t)(end - real) + 1 + length >= PATH_MAX)
            return path_error(ENAMETOOLONG, "follow", path);
        sprintf(end, "/%.*s", (int)length, part);
        ssize_t size = rest[at] || follows_last ? readlink(real, target, sizeof target) : -1;
        if (size <= 0) {
            end += 1 + length;
            continue;
        }
        if (++links > LINKS_MAX)
            return path_error(ELOOP, "follow", path);
        end = *target == '/' ? real : end;
        *end = '\0';
        AUTO_FREE char *earlier = rest;
        rest = text_format("%.*s%s", (int)size, target, earlier + at);
        at = 0;
    }
    return error_no_memory();
}

struct error *call_resolve(struct call *call, const char *path)
{
    char place[PATH_MAX], target[PATH_MAX];
    struct stat status;
    TRY(walk(path, false, place));
    TRY(walk(path, true, target));
    channel_begin(call->channel, MESSAGE_ENTRY);
    channel_put_text(call->channel, TAG_PATH, *place ? place : "/");
    channel_put_text(call->channel, TAG_TARGET, *target ? target : "/");
    channel_put_number(call->channel, TAG_MODE, stat(path, &status) < 0 ? 0 : status.st_mode);
    return NULL;
}
