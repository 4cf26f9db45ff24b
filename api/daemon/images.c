#include "api/daemon/images.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "api/assets.h"
#include "api/daemon/copy.h"
#include "base/io.h"
#include "base/log.h"
#include "base/text.h"
#include "base/thread.h"

#define DIGEST_LENGTH 64

#define FIND_REFERENCE                                                                             \
    "SELECT 1 FROM images WHERE digest = ?1 UNION ALL "                                            \
    "SELECT 1 FROM vms WHERE image_digest = ?1 UNION ALL "                                         \
    "SELECT 1 FROM snapshots WHERE image_digest = ?1 LIMIT 1"

struct file_name {
    char text[DIGEST_LENGTH + sizeof ".ext4"];
};

static struct file_name file_name(const char *digest)
{
    struct file_name name;
    snprintf(name.text, sizeof name.text, "%.*s.ext4", DIGEST_LENGTH, digest);
    return name;
}

static struct error *look_up(struct store *store, const char *name, json_t **image)
{
    return store_row(store, image, "SELECT * FROM images WHERE owner = '' AND name = ?1", "s",
                     name);
}

struct error *images_find(struct store *store, const char *name, json_t **image)
{
    TRY(look_up(store, name, image));
    if (*image)
        return NULL;
    if (text_equal(name, IMAGE_DEFAULT) || text_equal(name, "debian"))
        return error_input("image_not_found",
                           "the image \"%s\" is not built yet: run scripts/build --image %s", name,
                           name);
    return error_input("image_not_found", "no image \"%s\"", name);
}

struct error *images_add(struct store *store, const char *name, const char *digest,
                         const json_t *config, bool built_in, int fd)
{
    char source[32];
    snprintf(source, sizeof source, "/proc/self/fd/%d", fd);
    if (fchmod(fd, 0400) < 0 || fsync(fd) < 0)
        return error_host(errno, "finish the image");

    HOLD(&store->lock);
    AUTO_JSON json_t *replaced = NULL;
    TRY(look_up(store, name, &replaced));
    if (linkat(AT_FDCWD, source, store->images_fd, file_name(digest).text, AT_SYMLINK_FOLLOW) < 0 &&
        errno != EEXIST)
        return error_host(errno, "store the image");
    struct error *error = store_sync_file(store->images_fd, ".");
    if (!error)
        error = store_run(store,
                          "REPLACE INTO images (name, digest, config, built_in, created_ms) "
                          "VALUES (?1, ?2, ?3, ?4, ?5)",
                          "ssjii", name, digest, config, (int64_t)built_in, unix_now_ms());
    if (error || replaced)
        images_release(store, error ? digest : json_text_at(replaced, "digest"));
    return error;
}

/* Leaves `digest` empty if there is no such built-in image. */
static struct error *read_digest(const char *image_path, char digest[static DIGEST_LENGTH + 1])
{
    AUTO_FREE char *path = text_format("%s.sha256", image_path);
    AUTO_CLOSE int fd = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (fd < 0)
        return errno == ENOENT ? NULL : error_host(errno, "open \"%s.sha256\"", image_path);
    if (read(fd, digest, DIGEST_LENGTH) < 0 || strspn(digest, "0123456789abcdef") != DIGEST_LENGTH)
        return error_host(0, "\"%s\" holds no SHA-256 digest", path);
    return NULL;
}

static struct error *is_current(struct store *store, const char *name, const char *digest,
                                bool *current)
{
    AUTO_JSON json_t *image = NULL;
    TRY(look_up(store, name, &image));
    *current = image && (!json_integer_at(image, "built_in", 0) ||
                         text_equal(json_text_at(image, "digest"), digest));
    return NULL;
}

struct error *images_prepare(struct store *store, const char *assets, const char *name)
{
    bool current = true;
    char digest[DIGEST_LENGTH + 1] = "";
    AUTO_FREE char *path = text_format("%s/" ASSET_IMAGES "/%s.ext4", assets, name);
    if (!path)
        return error_no_memory();
    if (!strchr(name, '/'))
        TRY(read_digest(path, digest));
    if (digest[0])
        TRY(is_current(store, name, digest, &current));
    if (current)
        return NULL;

    /* Requests take turns here, so that only the first of them copies. */
    AUTO_CLOSE int turn = openat(store->images_fd, ".", O_RDONLY | O_CLOEXEC);
    if (turn < 0 || flock(turn, LOCK_EX) < 0)
        return error_host(errno, "lock the images directory");
    TRY(is_current(store, name, digest, &current));
    if (current)
        return NULL;
    AUTO_CLOSE int fd = openat(store->images_fd, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_host(errno, "create a file for the image");
    TRY(error_wrap(copy_ext4(path, fd), "copy the image \"%s\" into the state directory", name));
    AUTO_JSON json_t *config = json_object();
    return images_add(store, name, digest, config, true, fd);
}

struct error *images_open(struct store *store, const char *digest, int *fd)
{
    *fd = openat(store->images_fd, file_name(digest).text, O_RDONLY | O_CLOEXEC);
    return *fd < 0 ? error_host(errno, "open the image %s", digest) : NULL;
}

void images_release(struct store *store, const char *digest)
{
    HOLD(&store->lock);
    AUTO_JSON json_t *reference = NULL;
    struct error *error = store_row(store, &reference, FIND_REFERENCE, "s", digest);
    if (!error && !reference)
        store_remove(store, "images", file_name(digest).text);
    log_error(error);
}

struct error *images_sweep(struct store *store)
{
    return store_sweep(store, "images", FIND_REFERENCE);
}
