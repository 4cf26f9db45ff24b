#include "api/cli/image_import.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "api/cli/locations.h"
#include "api/cli/pack.h"
#include "api/cli/pipe_thread.h"
#include "api/cli/progress.h"
#include "api/cli/skopeo.h"
#include "api/cli/subprocess.h"
#include "api/common/assets.h"
#include "base/log.h"
#include "base/text.h"
#include "base/tree.h"
#include "rootfs/import/import.h"

static struct error *import_fd(struct image_import *import, int fd, const char *name,
                               bool is_built_in)
{
    AUTO_JSON json_t *query = json_pack(
        "{s:O*, s:O*, s:s*}", "reference", json_object_get(import->flags, "reference"), "built_in",
        is_built_in ? json_true() : NULL, "name", import->takes_tags ? name : NULL);
    if (!query)
        return error_no_memory();
    struct transfer transfer = {import->takes_tags ? "POST" : "PUT", .upload = upload_from_fd,
                                .upload_context = &fd, .answer = &import->image, .query = query};
    AUTO_PROGRESS struct progress_line progress = {"Sending", "Unpacking", progress_total_of(fd)};
    progress_start(&progress, import->flags, &transfer);
    return import->takes_tags ? client_transfer(import->client, &transfer, "/v1/images")
                              : client_transfer(import->client, &transfer, "/v1/images/%s", name);
}

static struct error *import_layout(struct image_import *import, const char *directory,
                                   const char *name)
{
    struct pipe_thread pipe_thread = {pack_tree,
                                      &(struct packing){directory, ".", .follows_all = true}};
    TRY(pipe_thread_start(&pipe_thread, &(struct transfer){"PUT"}));
    return pipe_thread_finish(&pipe_thread, import_fd(import, pipe_thread.fd, name, false));
}

struct error *image_import_path(struct image_import *import, const char *path, const char *name)
{
    struct stat status;
    AUTO_CLOSE int fd =
        text_equal(path, "-") ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) < 0)
        return error_host(errno, "open it");
    if (isatty(fd))
        return error_input("usage", "it is a terminal");
    if (!S_ISDIR(status.st_mode))
        return import_fd(import, fd, name, false);
    if (faccessat(fd, "index.json", F_OK, 0) < 0)
        return error_input(NULL,
                           "the directory is no OCI layout, as it has no index.json; for a "
                           "root file system, use `tar -cC DIR . | cloche image import - NAME`");
    return import_layout(import, path, name);
}

/* /tmp is often in memory, and images are large. */
static const char *scratch_directory(void)
{
    return variable_unless_empty("TMPDIR") ?: "/var/tmp";
}

/* As OCI and Debian name it. */
static struct error *ask_architecture(struct client *client, json_t **architecture)
{
    AUTO_JSON json_t *host = NULL;
    TRY(client_call(client, "GET", NULL, &host, "/v1/info"));
    *architecture = json_string(import_architecture(json_text_at(host, "arch") ?: ""));
    return *architecture ? NULL : error_no_memory();
}

struct error *image_pull(struct image_import *import, const char *reference, const char *name)
{
    const json_t *flags = import->flags;
    AUTO_JSON json_t *architecture = NULL;
    TRY(ask_architecture(import->client, &architecture));
    AUTO_FREE char *directory = text_format("%s/cloche-pull-XXXXXX", scratch_directory());
    if (!directory || !mkdtemp(directory))
        return error_host(errno, "make a directory in \"%s\"", scratch_directory());
    struct skopeo_pull pull = {reference,
                               json_string_value(architecture),
                               directory,
                               json_text_at(flags, "authfile"),
                               json_true_at(flags, "insecure"),
                               json_true_at(flags, "quiet"),
                               json_true_at(flags, "anonymous")};
    struct error *error =
        skopeo_pull(&pull, import->signal_fd) ?: import_layout(import, directory, name);
    remove_tree(directory);
    return error_wrap(error, "pull %s", skopeo_image_name(reference));
}

static struct error *make_docker(struct image_import *import)
{
    AUTO_JSON json_t *architecture = NULL;
    AUTO_FREE char *assets = NULL;
    bool succeeded = false;
    if (client_get_config(import->client)->token)
        return error_input("operator_only", "the operator has to run `cloche image make docker`");
    TRY(ask_architecture(import->client, &architecture));
    TRY(assets_find(&assets));
    AUTO_FREE char *recipe = text_format("%s/" ASSET_DOCKER_RECIPE, assets);
    AUTO_CLOSE int fd = open(scratch_directory(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (!recipe || fd < 0)
        return error_host(errno, "make a file in \"%s\"", scratch_directory());
    log_line("making the image \"docker\" from Debian's packages, once: a minute or two");
    TRY(subprocess_run((const char *[]){recipe, json_string_value(architecture), NULL}, fd,
                       import->signal_fd, &succeeded));
    if (!succeeded)
        return error_host(0, "\"%s\" has failed", recipe);
    lseek(fd, 0, SEEK_SET);
    return import_fd(import, fd, "docker", true);
}

struct error *image_make_docker(struct image_import *import)
{
    return error_wrap(make_docker(import), "make the image \"docker\"");
}

struct error *image_fetch(struct client *client, const json_t *flags, int signal_fd,
                          const char *name)
{
    struct image_import import = {client, flags, signal_fd};
    /* A name from a project's file must not choose another of skopeo's transports. */
    AUTO_FREE char *reference = text_format("docker://%s", name);
    if (!reference)
        return error_no_memory();
    bool is_docker = text_equal(name, "docker") || text_equal(name, "docker:latest");
    struct error *error =
        is_docker ? image_make_docker(&import) : image_pull(&import, reference, name);
    json_decref(import.image);
    return error;
}

struct error *create_making_image(struct client *client, const json_t *request, int signal_fd,
                                  json_t **vm)
{
    AUTO(error_free) struct error *error = client_call(client, "POST", request, vm, "/v1/vms");
    if (!error || !text_equal(error->code, "image_not_found") ||
        !text_equal(json_text_at(request, "image") ?: "", "docker"))
        return TAKE(error);
    TRY(image_fetch(client, NULL, signal_fd, "docker"));
    return client_call(client, "POST", request, vm, "/v1/vms");
}
