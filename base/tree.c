#include "base/tree.h"

#include <errno.h>
#include <fts.h>
#include <string.h>
#include <sys/stat.h>

#include "base/util.h"

int make_parents(const char *path, mode_t mode)
{
    AUTO_FREE char *prefix = strdup(path);
    if (!prefix)
        return -1;
    for (char *slash = strchr(prefix + strspn(prefix, "/"), '/'); slash;
         slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(prefix, mode) < 0 && errno != EEXIST)
            return -1;
        *slash = '/';
    }
    return 0;
}

int make_directories(const char *path, mode_t mode)
{
    if (mkdir(path, mode) == 0 || errno == EEXIST)
        return 0;
    if (errno != ENOENT || make_parents(path, mode) < 0)
        return -1;
    return mkdir(path, mode) == 0 || errno == EEXIST ? 0 : -1;
}

/* Returns the errno of a failure, or 0. */
static int remove_entry(const FTSENT *entry)
{
    switch (entry->fts_info) {
    case FTS_D:
        return 0;
    case FTS_ERR:
    case FTS_NS:
        return entry->fts_errno;
    case FTS_DP:
    case FTS_DNR:
        return rmdir(entry->fts_accpath) < 0 ? errno : 0;
    default:
        return unlink(entry->fts_accpath) < 0 ? errno : 0;
    }
}

int remove_tree(const char *path)
{
    char *roots[] = {(char *)path, NULL};
    FTS *walk = fts_open(roots, FTS_PHYSICAL | FTS_NOCHDIR | FTS_XDEV, NULL);
    if (!walk)
        return -1;
    int first_failure = 0;
    for (FTSENT *entry; (entry = fts_read(walk));) {
        int failure = remove_entry(entry);
        first_failure = first_failure ? first_failure : failure;
    }
    fts_close(walk);
    errno = first_failure;
    return first_failure ? -1 : 0;
}
