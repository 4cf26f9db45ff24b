/* Sends a tree as entries: a directory as "." and what is below it, a file under its own name. */
#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <search.h>

#include "base/text.h"
#include "rootfs/agent/calls.h"
#include "rootfs/agent/entry.h"

struct walk {
    struct call *call;
    size_t root_length;
    void *linked_files; /* a search tree of struct linked_file */
};

struct linked_file {
    ino_t inode;
    dev_t device;
    char name[];
};

DEFINE_AUTO(FTS *, fts_close)

static int by_inode(const void *first_file, const void *second_file)
{
    const struct linked_file *first = first_file, *second = second_file;
    if (first->device != second->device)
        return first->device < second->device ? -1 : 1;
    return (first->inode > second->inode) - (first->inode < second->inode);
}

static int by_name(const FTSENT **first, const FTSENT **second)
{
    return strcmp((*first)->fts_name, (*second)->fts_name);
}

/* The name under which the same file was sent before, or NULL. */
static const char *earlier_name(struct walk *walk, const char *name, const struct stat *status)
{
    struct linked_file *file = malloc(sizeof *file + strlen(name) + 1);
    if (!file)
        return NULL;
    *file = (struct linked_file){status->st_ino, status->st_dev};
    memcpy(file->name, name, strlen(name) + 1);
    struct linked_file **found = tsearch(file, &walk->linked_files, by_inode);
    if (found && *found == file)
        return NULL;
    free(file);
    return found ? (*found)->name : NULL;
}

static const char *relative_name(const struct walk *walk, const FTSENT *entry)
{
    if (entry->fts_level == FTS_ROOTLEVEL)
        return entry->fts_info == FTS_D ? "." : strrchr(entry->fts_path, '/') + 1;
    const char *name = entry->fts_path + walk->root_length;
    return name + strspn(name, "/");
}

static struct error *send_entry(struct walk *walk, const FTSENT *entry)
{
    struct channel *channel = walk->call->channel;
    const struct stat *status = entry->fts_statp;
    const char *path = entry->fts_path, *name = relative_name(walk, entry);
    bool regular = S_ISREG(status->st_mode);

    AUTO_CLOSE int fd = regular ? open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC) : -1;
    if (regular && fd < 0)
        return errno == ENOENT ? NULL : path_error(errno, "open", path);
    const char *twin = regular && status->st_nlink > 1 ? earlier_name(walk, name, status) : NULL;
    entry_queue(channel, name, path, status);
    channel_put_text(channel, TAG_HARD_LINK, twin);
    if (regular && !twin)
        TRY(entry_send_content(walk->call, fd, path, (uint64_t)status->st_size));
    return call_flush_if_full(walk->call);
}

static struct error *send_entries(struct walk *walk, FTS *tree)
{
    for (const FTSENT *entry; (entry = fts_read(tree));) {
        unsigned kind = entry->fts_info;
        if (kind == FTS_DNR || kind == FTS_ERR || kind == FTS_NS) {
            if (entry->fts_errno != ENOENT || entry->fts_level == FTS_ROOTLEVEL)
                return path_error(entry->fts_errno, "read", entry->fts_path);
        } else if (kind != FTS_DP && kind != FTS_DC && !S_ISSOCK(entry->fts_statp->st_mode)) {
            TRY(send_entry(walk, entry));
        }
    }
    return NULL;
}

struct error *call_read_tree(struct call *call, const char *path)
{
    char *roots[] = {(char *)path, NULL};
    AUTO(fts_close)
    FTS *tree = fts_open(roots, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR | FTS_XDEV, by_name);
    if (!tree)
        return path_error(errno, "read", path);
    struct walk walk = {call, strlen(path)};
    struct error *error = send_entries(&walk, tree);
    tdestroy(walk.linked_files, free);
    return error;
}
