#include <stdio.h>

#include "api/cli/image_import.h"
#include "api/cli/printable.h"
#include "api/cli/progress.h"
#include "api/cli/session.h"
#include "api/cli/skopeo.h"
#include "api/cli/table.h"
#include "api/cli/verbs.h"
#include "api/common/names.h"
#include "base/log.h"
#include "base/text.h"

#define IMAGE "/v1/images/%s"

/* Takes `outcome`. */
static struct error *print_image(struct image_import *import, struct error *outcome)
{
    AUTO_JSON json_t *image = import->image;
    TRY(printable_error(outcome));
    if (json_true_at(import->flags, "json"))
        print_json(image);
    else
        puts(json_text_at(image, "name"));
    const json_t *names = json_object_get(image, "names");
    for (size_t i = 1; i < json_array_size(names) && !json_true_at(import->flags, "quiet"); i++)
        log_line("it is also named %s", json_string_value(json_array_get(names, i)));
    const json_t *skipped = json_object_get(image, "skipped_names");
    for (size_t i = 0; i < json_array_size(skipped); i++)
        log_line("its tag %s is left to the built-in image; to replace that, give it as the NAME",
                 json_string_value(json_array_get(skipped, i)));
    return NULL;
}

/* "images/task-1.2.tar.gz" gives "task-1.2". */
static char *name_from_path(const char *path)
{
    static const char *const extensions[] = {".gz",  ".zst", ".xz",  ".tar", ".tgz",
                                             ".txz", ".oci", ".img", ".ext4"};
    AUTO_FREE char *copy = strdup(path);
    while (copy && strlen(copy) > 1 && copy[strlen(copy) - 1] == '/')
        copy[strlen(copy) - 1] = '\0';
    char *name = copy ? strdup(basename(copy)) : NULL;
    for (size_t i = 0; name && i < ARRAY_SIZE(extensions); i++) {
        char *dot = strrchr(name, '.');
        if (dot && text_equal(dot, extensions[i]))
            *dot = '\0';
    }
    return name;
}

static struct error *import(struct invocation *invocation)
{
    const char *path = json_text_at(invocation->flags, "input");
    char **operands = invocation->operands;
    if (!path)
        path = *operands ? *operands++ : "-";
    const char *given = operands[0];
    if (given && operands[1])
        return error_input("usage", "unexpected argument \"%s\"", operands[1]);
    AUTO_FREE char *name = given ? strdup(given) : name_from_path(path);
    struct image_import import = {invocation->client, invocation->flags, -1, .takes_tags = !given};
    if (!name)
        return error_no_memory();
    AUTO(error_free) struct error *invalid = image_name_check(name);
    if (invalid && given)
        return error_wrap(TAKE(invalid), "NAME");
    return print_image(&import, error_wrap(image_import_path(&import, path, invalid ? NULL : name),
                                           "import \"%s\"", path));
}

static const struct flag import_flags[] = {
    {"reference", 0, FLAG_TEXT, "REF", "which image, if the archive holds several"},
    {"input", 'i', FLAG_TEXT, "FILE", "another way to give the FILE"},
    QUIET_PROGRESS_FLAG,
    {0},
};

static const struct verb verb_import = {
    .name = "import",
    .alias = "load",
    .operands = "[FILE|LAYOUT-DIR|-] [NAME]",
    .summary = "Import an image from a file, and print its name",
    .details =
        "FILE is an OCI archive, a `docker save` archive, a tar of a root file system or an\n"
        "ext4 image, plain or compressed with gzip, zstd, xz or bzip2. Without a NAME, the\n"
        "image is named after the file, and gets the tags that the archive has for it.",
    .examples = "cloche image import task.tar.gz\n"
                "docker save python:3.12 | cloche image import\n"
                "cloche image import rootfs.ext4 legacy",
    .flags = {import_flags, json_flags, client_flags},
    .max_operands = 2,
    .run = import,
};

static struct error *pull(struct invocation *invocation)
{
    const char *reference = invocation->operands[0], *given = invocation->operands[1];
    const char *name = given ? given : skopeo_image_name(reference);
    AUTO_CLOSE int signal_fd = -1;
    TRY(image_name_check(name));
    TRY(session_catch_signals(&signal_fd));
    client_set_interrupt(invocation->client, signal_fd);
    struct image_import import = {invocation->client, invocation->flags, signal_fd};
    return session_signal_to_exit_code(invocation, signal_fd,
                                       print_image(&import, image_pull(&import, reference, name)));
}

const struct flag registry_flags[] = {
    {"authfile", 0, FLAG_TEXT, "FILE", "take logins from here (default: skopeo's, then Docker's)"},
    {"insecure", 0, FLAG_SWITCH, NULL, "accept plain HTTP from a registry, and any certificate"},
    {0},
};

static const struct flag pull_flags[] = {
    QUIET_PROGRESS_FLAG,
    {0},
};

static const struct verb verb_pull = {
    .name = "pull",
    .operands = "REF [NAME]",
    .summary = "Fetch an image from a registry with skopeo, import it, and print its name",
    .details = "Log in with `skopeo login` or `docker login`. NAME is by default REF.\n"
               "A REF such as docker-daemon:task:latest takes the image from your Docker engine.",
    .examples = "cloche image pull python:3.12\n"
                "cloche image pull registry.example.com/evals/task:v3 task",
    .flags = {registry_flags, pull_flags, json_flags, client_flags},
    .min_operands = 1,
    .max_operands = 2,
    .run = pull,
};

static struct error *make(struct invocation *invocation)
{
    AUTO_CLOSE int signal_fd = -1;
    if (!text_equal(invocation->operands[0], "docker"))
        return error_input("usage",
                           "only \"docker\" is made this way; for your own, see `cloche build`");
    TRY(session_catch_signals(&signal_fd));
    client_set_interrupt(invocation->client, signal_fd);
    struct image_import import = {invocation->client, invocation->flags, signal_fd};
    return session_signal_to_exit_code(invocation, signal_fd,
                                       print_image(&import, image_make_docker(&import)));
}

static const struct verb verb_make = {
    .name = "make",
    .operands = "docker",
    .summary = "Make the built-in image that has a Docker engine, or make it anew",
    .details = "The operator's first build or Compose project does this too. It needs mmdebstrap.",
    .examples = "cloche image make docker",
    .flags = {json_flags, client_flags},
    .min_operands = 1,
    .max_operands = 1,
    .run = make,
};

static struct error *push(struct invocation *invocation)
{
    AUTO_JSON json_t *request = json_object();
    TRY(json_put(request, "name", json_from_text(invocation->operands[0])));
    return printable_error(client_call(invocation->client, "POST", request, NULL,
                                       "/v1/vms/%s/images", invocation->operands[1]));
}

static const struct verb verb_push = {
    .name = "push",
    .operands = "IMAGE VM",
    .summary = "Give an image to the Docker engine in a VM",
    .examples = "cloche create docker --name engine -m 2g --disk 32g\n"
                "cloche image push postgres:17 engine",
    .flags = {client_flags},
    .min_operands = 2,
    .max_operands = 2,
    .run = push,
};

static const struct column columns[] = {
    {"NAME", "name"},
    {"DIGEST", "short_digest"},
    {"SIZE", "bytes", COLUMN_BYTES},
    {"DISK", "disk_mib", COLUMN_MIB},
    {"CREATED", "created_at", COLUMN_AGE},
    {0},
};

static struct error *list(struct invocation *invocation)
{
    AUTO_JSON json_t *images = NULL;
    TRY(client_list(invocation->client, "images", NULL, &images));
    for (size_t i = 0; i < json_array_size(images) && !json_true_at(invocation->flags, "json");
         i++) {
        json_t *image = json_array_get(images, i);
        TRY(json_put(image, "short_digest", json_sprintf("%.12s", json_text_at(image, "digest"))));
    }
    print_list(invocation->flags, columns, images);
    return NULL;
}

static const struct flag ls_flags[] = {
    {"quiet", 'q', FLAG_SWITCH, NULL, "print only the names"},
    {0},
};

static const struct verb verb_list = {
    .name = "ls",
    .alias = "list",
    .summary = "List images",
    .details = "SIZE is the space that an image takes, and DISK the root disk that it gives a VM.",
    .examples = "cloche image ls",
    .flags = {ls_flags, json_flags, client_flags},
    .run = list,
};

static struct error *inspect(struct invocation *invocation)
{
    AUTO_JSON json_t *image = NULL;
    TRY(client_call(invocation->client, "GET", NULL, &image, IMAGE, invocation->operands[0]));
    print_json(image);
    return NULL;
}

static const struct verb verb_show = {
    .name = "inspect",
    .operands = "IMAGE",
    .summary = "Print all about an image as JSON",
    .examples = "cloche image inspect python:3.12",
    .flags = {json_flags, client_flags},
    .min_operands = 1,
    .max_operands = 1,
    .run = inspect,
};

static struct error *delete_one(struct client *client, const char *image)
{
    return client_call(client, "DELETE", NULL, NULL, IMAGE, image);
}

static struct error *delete_all(struct invocation *invocation)
{
    return for_each_operand(invocation, delete_one);
}

static const struct verb verb_delete = {
    .name = "rm",
    .alias = "delete",
    .operands = "IMAGE...",
    .summary = "Delete images; the VMs and snapshots that use them are not harmed",
    .examples = "cloche image rm python:3.12",
    .flags = {client_flags},
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .run = delete_all,
};

const struct verb verb_image = {
    .name = "image",
    .summary = "Pull, import, list and delete images",
    .examples = "cloche image pull python:3.12\n"
                "cloche run --image python:3.12 -- python -V",
    .verbs = (const struct verb *const[]){&verb_pull, &verb_import, &verb_make, &verb_push,
                                          &verb_list, &verb_show, &verb_delete, NULL},
};
