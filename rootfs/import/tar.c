#include "rootfs/import/tar.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <limits.h>
#include <sys/sysmacros.h>

#include "base/text.h"

/* OCI image specification, "Whiteouts". */
#define WHITEOUT ".wh."
#define OPAQUE_WHITEOUT ".wh..wh..opq"

#define MAJOR_MAX 0xfff
#define MINOR_MAX 0xfffff

DEFINE_AUTO(struct archive *, archive_read_free)

struct unpacker {
    struct stream *stream;
    struct tree *tree;
    struct archive *archive;
    struct error *stream_error;
};

static la_ssize_t feed(struct archive *archive, void *context, const void **data)
{
    struct unpacker *unpacker = context;
    struct span piece = {0};
    if (!unpacker->stream_error)
        unpacker->stream_error = stream_read(unpacker->stream, &piece);
    *data = piece.data;
    return unpacker->stream_error ? ARCHIVE_FATAL : (la_ssize_t)piece.size;
}

static const char *complaint(struct archive *archive)
{
    const char *text = archive_error_string(archive);
    return text ? text : "no reason given";
}

static struct error *failure(struct unpacker *unpacker)
{
    if (unpacker->stream_error)
        return TAKE(unpacker->stream_error);
    if (archive_errno(unpacker->archive) == ENOMEM)
        return error_no_memory();
    return invalid_image("the tar is damaged or cut short (%s)", complaint(unpacker->archive));
}

/* Other systems' attributes, such as com.apple.*, have no place on Linux. */
static bool is_linux_xattr(const char *name)
{
    static const char *const spaces[] = {"user.", "trusted.", "security."};
    for (size_t i = 0; i < ARRAY_SIZE(spaces); i++)
        if (text_after(name, spaces[i]))
            return strlen(name) > strlen(spaces[i]);
    return text_equal(name, "system.posix_acl_access") ||
           text_equal(name, "system.posix_acl_default");
}

static struct error *read_xattrs(struct tree *tree, struct archive_entry *entry,
                                 struct xattr **list)
{
    const char *name;
    const void *value;
    size_t size;
    archive_entry_xattr_reset(entry);
    while (archive_entry_xattr_next(entry, &name, &value, &size) == ARCHIVE_OK) {
        if (!is_linux_xattr(name))
            continue;
        if (strlen(name) > XATTR_NAME_MAX)
            return too_large("an attribute's name is longer than %d bytes", XATTR_NAME_MAX);
        struct xattr *xattr;
        TRY(tree_allocate(tree, sizeof *xattr + size + strlen(name) + 1, &xattr));
        *xattr = (struct xattr){*list, memcpy(xattr->value + size, name, strlen(name)), size};
        if (size)
            memcpy(xattr->value, value, size);
        *list = xattr;
    }
    return NULL;
}

static struct error *read_attributes(struct tree *tree, struct archive_entry *entry,
                                     struct attributes *attributes)
{
    uint64_t uid = (uint64_t)archive_entry_uid(entry), gid = (uint64_t)archive_entry_gid(entry);
    if (uid >= UINT32_MAX || gid >= UINT32_MAX)
        return invalid_image("its owner or group is out of range");
    *attributes = (struct attributes){
        archive_entry_mode(entry) & (S_IFMT | ALLPERMS),
        (uint32_t)uid,
        (uint32_t)gid,
        {archive_entry_mtime(entry), archive_entry_mtime_nsec(entry)},
    };
    if (S_ISLNK(attributes->mode))
        attributes->mode |= ACCESSPERMS;
    return read_xattrs(tree, entry, &attributes->xattrs);
}

static struct error *read_content(struct unpacker *unpacker, struct archive_entry *entry,
                                  struct content *content)
{
    struct spool *spool = unpacker->tree->spool;
    for (;;) {
        const void *data;
        size_t size;
        la_int64_t offset;
        int result = archive_read_data_block(unpacker->archive, &data, &size, &offset);
        if (result == ARCHIVE_EOF)
            return spool_finish(spool, (uint64_t)archive_entry_size(entry), content);
        if (result != ARCHIVE_OK)
            return failure(unpacker);
        if (size)
            TRY(spool_write(spool, (uint64_t)offset, (struct span){data, size}));
        TRY(tree_check_memory(unpacker->tree));
    }
}

static struct error *read_target(struct tree *tree, struct archive_entry *entry, struct node *node)
{
    const char *target = archive_entry_symlink(entry);
    size_t length = target ? strlen(target) : 0;
    if (length == 0 || length >= PATH_MAX)
        return invalid_image("a symbolic link's target must have 1 to %d bytes", PATH_MAX - 1);
    char *copy;
    TRY(tree_allocate(tree, length + 1, &copy));
    node->target = memcpy(copy, target, length + 1);
    return NULL;
}

static struct error *read_device(struct archive_entry *entry, struct node *node)
{
    dev_t major = archive_entry_rdevmajor(entry), minor = archive_entry_rdevminor(entry);
    if (major > MAJOR_MAX || minor > MINOR_MAX)
        return invalid_image("its device number is out of range");
    node->device = makedev(major, minor);
    return NULL;
}

static struct error *add(struct unpacker *unpacker, const char *path, struct archive_entry *entry)
{
    struct tree *tree = unpacker->tree;
    if (archive_entry_hardlink(entry))
        return tree_link(tree, path, archive_entry_hardlink(entry));

    struct node *node;
    struct attributes attributes;
    TRY(read_attributes(tree, entry, &attributes));
    TRY(tree_put(tree, path, &attributes, &node));
    switch (attributes.mode & S_IFMT) {
    case S_IFREG:
        return read_content(unpacker, entry, &node->content);
    case S_IFLNK:
        return read_target(tree, entry, node);
    case S_IFCHR:
    case S_IFBLK:
        return read_device(entry, node);
    case S_IFDIR:
    case S_IFIFO:
        return NULL;
    default:
        return invalid_image("it is of an unknown type");
    }
}

/* The first component that marks a whiteout, or NULL. */
static const char *find_whiteout(const char *path)
{
    const char *inner = strstr(path, "/" WHITEOUT);
    return text_after(path, WHITEOUT) ? path : inner ? inner + 1 : NULL;
}

static struct error *apply_whiteout(struct tree *tree, const char *path, const char *whiteout)
{
    int length = (int)strcspn(whiteout, "/");
    bool opaque = text_equal(whiteout, OPAQUE_WHITEOUT);
    if (whiteout[length] && whiteout[length + 1])
        return NULL; /* inside a directory that the builder's file system kept for itself */
    int skipped = opaque ? length : (int)strlen(WHITEOUT);
    if (!opaque && skipped == length)
        return invalid_image("it is a whiteout of nothing");
    AUTO_FREE char *hidden =
        text_format("%.*s%s", (int)(whiteout - path), path, whiteout + skipped);
    if (!hidden)
        return error_no_memory();
    tree_hide(tree, hidden, opaque);
    return NULL;
}

/* libarchive warns of a name that is not ASCII, and then passes its bytes on unchanged. */
static bool is_header(struct archive *archive, int result)
{
    return result == ARCHIVE_OK ||
           (result == ARCHIVE_WARN && strstr(complaint(archive), "can't be converted"));
}

static struct error *unpack_entries(struct unpacker *unpacker, enum tar_kind kind)
{
    struct archive *archive = unpacker->archive;
    struct archive_entry *entry;
    for (int result; (result = archive_read_next_header(archive, &entry)) != ARCHIVE_EOF;) {
        if (!is_header(archive, result))
            return failure(unpacker);
        const char *path = archive_entry_pathname(entry);
        if (!path)
            return invalid_image("an entry of the tar has no name");
        const char *whiteout = kind == TAR_LAYER ? find_whiteout(path) : NULL;
        TRY(error_wrap(whiteout ? apply_whiteout(unpacker->tree, path, whiteout)
                                : add(unpacker, path, entry),
                       "\"%.200s\"", path));
    }
    if (unpacker->stream_error)
        return failure(unpacker);
    if (kind == TAR_PLAIN &&
        archive_filter_bytes(archive, 0) == archive_read_header_position(archive))
        return invalid_image("the tar is cut short: it has no end marker");
    return NULL;
}

struct error *tar_unpack(struct stream *stream, enum tar_kind kind, struct tree *tree)
{
    struct unpacker unpacker = {stream, tree};
    AUTO(archive_read_free) struct archive *archive = unpacker.archive = archive_read_new();
    if (!archive || archive_read_support_format_tar(archive) != ARCHIVE_OK ||
        archive_read_support_format_empty(archive) != ARCHIVE_OK)
        return error_no_memory();
    if (archive_read_open(archive, &unpacker, NULL, feed, NULL) != ARCHIVE_OK)
        return unpacker.stream_error
                   ? unpacker.stream_error
                   : invalid_image("it is not a tar, plain or compressed with gzip, zstd or xz");
    tree->layer++;
    struct error *error = unpack_entries(&unpacker, kind);
    error_free(unpacker.stream_error);
    return error ? error : stream_drain(stream);
}
