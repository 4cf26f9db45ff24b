/* Calls about one file or one directory. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/vfs.h>

#include "base/text.h"
#include "base/tree.h"
#include "rootfs/agent/calls.h"
#include "rootfs/agent/entry.h"

#define LINKS_MAX 40

/* Pipes and devices are refused: they could keep the call waiting, or going, for ever. */
static struct error *open_regular(const char *path, int flags, int *fd, struct stat *status)
{
    if (stat(path, status) < 0)
        return path_error(errno, "open", path);
    if (S_ISDIR(status->st_mode))
        return path_error(EISDIR, "open", path);
    if (!S_ISREG(status->st_mode))
        return error_input("not_a_file", "\"%s\" is not a regular file", path);
    *fd = open(path, flags | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    return *fd < 0 ? path_error(errno, "open", path) : NULL;
}

static struct error *receive_content(struct call *call, int fd, const char *path)
{
    for (struct span data;;) {
        TRY(call_receive_data(call, &data));
        if (!data.data)
            return NULL;
        TRY(entry_write_content(fd, path, data));
    }
}

static struct error *set_attributes(struct call *call, int fd, const char *path, struct owner owner,
                                    uint64_t mode_unless_requested)
{
    if (owner.uid != (uid_t)-1 && fchown(fd, owner.uid, owner.gid) < 0)
        return path_error(errno, "set the owner of", path);
    uint64_t mode = message_number(&call->request, TAG_MODE, mode_unless_requested);
    if (mode != UINT64_MAX && fchmod(fd, mode & ALLPERMS) < 0)
        return path_error(errno, "set the mode of", path);
    return NULL;
}

/* Replaces `path` with the name that its last component leads to, whether that exists or not. */
static struct error *follow_links(char path[static PATH_MAX])
{
    for (int depth = 0; depth < LINKS_MAX; depth++) {
        char target[PATH_MAX];
        ssize_t length = readlink(path, target, sizeof target);
        if (length < 0)
            return NULL;
        char *start = target[0] == '/' ? path : strrchr(path, '/') + 1;
        if (start - path + length >= PATH_MAX)
            return path_error(ENAMETOOLONG, "follow", path);
        *(char *)mempcpy(start, target, (size_t)length) = '\0';
    }
    return path_error(ELOOP, "follow", path);
}

/* Whether an existing file can be replaced by a rename: not if it is mounted, or the kernel's. */
static bool is_replaceable(int fd)
{
    struct statx status;
    struct statfs system;
    if (statx(fd, "", AT_EMPTY_PATH, 0, &status) < 0 || fstatfs(fd, &system) < 0)
        return false;
    return !(status.stx_attributes & STATX_ATTR_MOUNT_ROOT) && system.f_type != PROC_SUPER_MAGIC &&
           system.f_type != SYSFS_MAGIC && system.f_type != CGROUP2_SUPER_MAGIC;
}

/* A new file beside its destination, which vanishes unless it is renamed. */
struct draft {
    int fd;
    char path[PATH_MAX + sizeof "/.cloche-XXXXXX"];
};

static void discard_draft(struct draft *draft)
{
    if (draft->fd >= 0)
        unlink(draft->path);
    fd_close(&draft->fd);
}

static bool open_draft(struct draft *draft, const char *destination)
{
    snprintf(draft->path, sizeof draft->path, "%.*s/.cloche-XXXXXX",
             (int)(strrchr(destination, '/') - destination), destination);
    draft->fd = mkostemp(draft->path, O_CLOEXEC);
    return draft->fd >= 0;
}

static struct error *write_in_place(struct call *call, int fd, const char *path, struct owner owner)
{
    if (ftruncate(fd, 0) < 0 && errno != EINVAL)
        return path_error(errno, "truncate", path);
    TRY(receive_content(call, fd, path));
    return set_attributes(call, fd, path, owner, UINT64_MAX);
}

/* `old` is NULL for a new file. */
static struct error *write_draft(struct call *call, struct draft *draft, const char *path,
                                 struct owner owner, const struct stat *old)
{
    TRY(receive_content(call, draft->fd, path));
    if (old && fchown(draft->fd, old->st_uid, old->st_gid) < 0 && errno != EPERM)
        return path_error(errno, "keep the owner of", path);
    TRY(set_attributes(call, draft->fd, path, owner, old ? old->st_mode : 0644));

    /* Closed first, as a file that is open for writing cannot be run. */
    fd_close(&draft->fd);
    if (rename(draft->path, path) == 0)
        return NULL;
    struct error *error = path_error(errno, "replace", path);
    unlink(draft->path);
    return error;
}

struct error *call_write(struct call *call, const char *given_path)
{
    struct owner owner;
    char path[PATH_MAX];
    TRY(entry_requested_owner(call, &owner));
    if (snprintf(path, sizeof path, "%s", given_path) >= PATH_MAX)
        return path_error(ENAMETOOLONG, "write", given_path);
    if (path[strlen(path) - 1] == '/')
        return path_error(EISDIR, "write", path);
    TRY(follow_links(path));

    struct stat old;
    AUTO_CLOSE int old_fd = -1;
    bool exists = stat(path, &old) == 0;
    if (exists)
        TRY(open_regular(path, O_PATH, &old_fd, &old));
    if (exists ? faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) < 0 : make_parents(path, 0755) < 0)
        return path_error(errno, "write", path);

    __attribute__((cleanup(discard_draft))) struct draft draft = {.fd = -1};
    bool replaceable = !exists || is_replaceable(old_fd);
    if (replaceable && open_draft(&draft, path))
        return write_draft(call, &draft, path, owner, exists ? &old : NULL);
    if (replaceable && !(exists && errno == EACCES))
        return path_error(errno, "write", path);

    AUTO_CLOSE int fd = -1;
    TRY(open_regular(path, O_WRONLY, &fd, &old));
    return write_in_place(call, fd, path, owner);
}

struct error *call_read(struct call *call, const char *path)
{
    struct stat status;
    AUTO_CLOSE int fd = -1;
    TRY(open_regular(path, O_RDONLY, &fd, &status));
    off_t offset = (off_t)message_number(&call->request, TAG_OFFSET, 0);
    if (offset && lseek(fd, offset, SEEK_SET) < 0)
        return path_error(errno, "seek in", path);
    entry_queue(call->channel, path, path, &status);
    return entry_send_content(call, fd, path,
                              message_number(&call->request, TAG_LIMIT, UINT64_MAX));
}

struct error *call_stat(struct call *call, const char *path)
{
    struct stat status;
    if ((message_has(&call->request, TAG_FOLLOW) ? stat : lstat)(path, &status) < 0)
        return path_error(errno, "stat", path);
    entry_queue(call->channel, path, path, &status);
    return NULL;
}

static int is_child(const struct dirent *entry)
{
    return !text_equal(entry->d_name, ".") && !text_equal(entry->d_name, "..");
}

static int by_name(const struct dirent **first, const struct dirent **second)
{
    return strcmp((*first)->d_name, (*second)->d_name);
}

static struct error *queue_children(struct call *call, const char *path, struct dirent **children,
                                    size_t count)
{
    const char *after = message_text(&call->request, TAG_AFTER);
    uint64_t room = message_number(&call->request, TAG_LIMIT, UINT64_MAX);
    for (size_t i = 0; i < count && room; i++) {
        const char *name = children[i]->d_name;
        if (after && strcmp(name, after) <= 0)
            continue;
        struct stat status;
        AUTO_FREE char *child = text_format("%s/%s", path, name);
        if (!child)
            return error_no_memory();
        if (lstat(child, &status) < 0) {
            if (errno == ENOENT)
                continue;
            return path_error(errno, "stat", child);
        }
        entry_queue(call->channel, name, child, &status);
        TRY(call_flush_if_full(call));
        room--;
    }
    return NULL;
}

struct error *call_list(struct call *call, const char *path)
{
    AUTO_FREE struct dirent **children = NULL;
    int count = scandir(path, &children, is_child, by_name);
    if (count < 0)
        return path_error(errno, "list", path);
    struct error *error = queue_children(call, path, children, (size_t)count);
    while (count > 0)
        free(children[--count]);
    return error;
}

struct error *call_remove(struct call *call, const char *path)
{
    if ((message_has(&call->request, TAG_RECURSIVE) ? remove_tree : remove)(path) < 0)
        return path_error(errno, "remove", path);
    return NULL;
}
