#include "rootfs/agent/entry.h"

#include <errno.h>

#include "base/io.h"
#include "rootfs/agent/users.h"

void entry_queue(struct channel *channel, const char *name, const char *path,
                 const struct stat *status)
{
    channel_begin(channel, MESSAGE_ENTRY);
    channel_put_text(channel, TAG_PATH, name);
    channel_put_number(channel, TAG_MODE, status->st_mode);
    channel_put_number(channel, TAG_UID, status->st_uid);
    channel_put_number(channel, TAG_GID, status->st_gid);
    channel_put_number(channel, TAG_SIZE, (uint64_t)status->st_size);
    channel_put_number(channel, TAG_TIME,
                       (uint64_t)status->st_mtim.tv_sec * 1000000000 +
                           (uint64_t)status->st_mtim.tv_nsec);
    if (S_ISCHR(status->st_mode) || S_ISBLK(status->st_mode))
        channel_put_number(channel, TAG_DEVICE, status->st_rdev);

    char target[PATH_MAX];
    ssize_t length = S_ISLNK(status->st_mode) ? readlink(path, target, sizeof target - 1) : -1;
    if (length >= 0) {
        target[length] = '\0';
        channel_put_text(channel, TAG_TARGET, target);
    }
}

struct error *entry_send_content(struct call *call, int fd, const char *path, uint64_t limit)
{
    while (limit) {
        ssize_t count = channel_queue_read(call->channel, fd, limit);
        if (count < 0)
            return path_error(errno, "read", path);
        if (count == 0)
            break;
        limit -= (uint64_t)count;
        TRY(call_flush_if_full(call));
    }
    return NULL;
}

struct error *entry_write_content(int fd, const char *path, struct span data)
{
    AUTO(error_free) struct error *error = write_all(fd, data.data, data.size);
    return error ? path_error(error->errnum, "write", path) : NULL;
}

struct error *entry_requested_owner(const struct call *call, struct owner *owner)
{
    const char *text = message_text(&call->request, TAG_OWNER);
    struct user user = {.uid = (uid_t)-1, .gid = (gid_t)-1};
    if (text)
        TRY(user_find("/etc", text, &user));
    *owner = (struct owner){user.uid, user.gid};
    return NULL;
}
