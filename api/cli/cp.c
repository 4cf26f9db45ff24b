#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <sys/stat.h>

#include "api/cli/guest_tree.h"
#include "api/cli/id_prefix.h"
#include "api/cli/pipe_thread.h"
#include "api/cli/printable.h"
#include "api/cli/session.h"
#include "api/cli/verbs.h"
#include "base/text.h"
#include "rootfs/protocol/home.h"

/* basename and dirname, on a copy that lives on the caller's stack. */
#define LEAF_OF(path) basename(strdupa(path))
#define PARENT_OF(path) dirname(strdupa(path))

enum kind {
    KIND_MISSING,
    KIND_FILE,
    KIND_DIRECTORY,
    KIND_OTHER,
};

/* A copy becomes the entry `name` of `directory`. The name "." means the directory itself. */
struct target {
    char *directory, *name;
};

static void target_release(struct target *target)
{
    free(target->directory);
    free(target->name);
}
#define AUTO_TARGET __attribute__((cleanup(target_release)))

static const struct flag cp_flags[] = {
    {"archive", 'a', FLAG_SWITCH, NULL, "in the guest, keep the files' numeric owners"},
    {"chown", 0, FLAG_TEXT, "USER[:GROUP]", "in the guest, give the files to this user"},
    {"follow-link", 'L', FLAG_SWITCH, NULL, "follow a local SOURCE that is a symbolic link"},
    SERVICE_FLAG,
    {0},
};

/* Whether a guest's path is "~" or "~NAME", whose last component is not the directory's name. */
static bool is_home(const char *path)
{
    size_t length = home_prefix_length(path);
    return length && !path[length + strspn(path + length, "/")];
}

static struct error *choose_target(const char *source, enum kind source_kind,
                                   const char *destination, enum kind destination_kind,
                                   struct target *target)
{
    const char *leaf = LEAF_OF(source);
    bool is_tree = source_kind == KIND_DIRECTORY;
    if (destination_kind == KIND_DIRECTORY) {
        bool nameless = text_equal(leaf, "/") || text_equal(leaf, "..");
        *target = (struct target){strdup(destination), strdup(nameless ? "." : leaf)};
    } else if (is_tree && destination_kind != KIND_MISSING) {
        return error_input(NULL, "cannot copy a directory onto the file \"%s\"", destination);
    } else if (!is_tree && destination[strlen(destination) - 1] == '/') {
        return error_input(NULL, "there is no directory \"%s\"", destination);
    } else {
        *target = (struct target){strdup(PARENT_OF(destination)), strdup(LEAF_OF(destination))};
    }
    return target->directory && target->name ? NULL : error_no_memory();
}

static struct error *local_kind(const char *path, bool follows, enum kind *kind)
{
    struct stat status;
    *kind = KIND_MISSING;
    if ((follows ? stat : lstat)(path, &status) < 0)
        return errno == ENOENT ? NULL : error_host(errno, "find \"%s\"", path);
    *kind = S_ISDIR(status.st_mode) ? KIND_DIRECTORY : KIND_FILE;
    return NULL;
}

static struct error *guest_kind(const struct guest_path *guest, enum kind *kind)
{
    AUTO_JSON json_t *entry = NULL;
    AUTO_JSON json_t *query = guest_path_query(
        &(struct guest_path){.path = guest->path, .user = guest->user, .service = guest->service});
    TRY(json_put(query, "follow", json_true()));
    AUTO(error_free)
    struct error *error =
        client_transfer(guest->client, &(struct transfer){"GET", .answer = &entry, .query = query},
                        "/v1/vms/%s/stat", guest->vm);
    const char *type = json_text_at(entry, "type");
    *kind = KIND_MISSING;
    if (!type)
        return error && text_equal(error->code, "file_not_found") ? NULL : TAKE(error);
    *kind = text_equal(type, "directory") ? KIND_DIRECTORY
            : text_equal(type, "file")    ? KIND_FILE
                                          : KIND_OTHER;
    return NULL;
}

static struct error *copy_in(const json_t *flags, const char *source, struct guest_path guest)
{
    guest.owner = json_text_at(flags, "chown");
    guest.keep_owners = json_true_at(flags, "archive");
    if (guest.owner && guest.keep_owners)
        return error_input("usage", "--archive and --chown exclude each other");
    if (text_equal(source, "-"))
        return guest_tree_transfer(&guest,
                                   &(struct transfer){"PUT", .upload = upload_from_fd,
                                                      .upload_context = &(int){STDIN_FILENO}});

    enum kind source_kind, destination_kind;
    bool follows = json_true_at(flags, "follow-link");
    AUTO_TARGET struct target target = {0};
    TRY(local_kind(source, follows, &source_kind));
    if (source_kind == KIND_MISSING)
        return error_host(ENOENT, "find \"%s\"", source);
    TRY(guest_kind(&guest, &destination_kind));
    if (destination_kind == KIND_MISSING && is_home(guest.path))
        destination_kind = KIND_DIRECTORY;
    TRY(choose_target(source, source_kind, guest.path, destination_kind, &target));
    guest.path = target.directory;
    return guest_tree_stream(&guest, "PUT", pack_tree,
                             &(struct packing){source, target.name, follows});
}

/* Follows no symbolic link, since an earlier copy from the guest may have left one there. */
static struct error *enter_target(const struct target *target, int *fd)
{
    AUTO_CLOSE int parent_fd = TAKE_FD(*fd);
    if ((mkdirat(parent_fd, target->name, ACCESSPERMS) < 0 && errno != EEXIST) ||
        (*fd = openat(parent_fd, target->name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)) < 0)
        return error_host(errno, "make the directory \"%s/%s\"", target->directory, target->name);
    return NULL;
}

/* Catches signals, so that an interrupted copy removes its half-written temporary file. */
static struct error *download(struct invocation *invocation, const struct guest_path *guest,
                              int directory_fd, const char *file_name)
{
    AUTO_CLOSE int signal_fd = -1;
    TRY(session_catch_signals(&signal_fd));
    client_set_interrupt(guest->client, signal_fd);
    struct unpacking unpacking = {
        directory_fd, file_name,
        (uint64_t)json_integer_at(invocation->flags, "max-size", UNPACK_DEFAULT_MIB)};
    return session_signal_to_exit_code(invocation, signal_fd,
                                       guest_tree_stream(guest, "GET", unpack_tree, &unpacking));
}

static struct error *copy_out(struct invocation *invocation, struct guest_path guest,
                              const char *destination)
{
    if (text_equal(destination, "-") && isatty(STDOUT_FILENO))
        return error_input("usage", "a tar is not for a terminal; redirect the output");
    if (text_equal(destination, "-"))
        return guest_tree_transfer(&guest,
                                   &(struct transfer){"GET", .download = client_write_to_fd,
                                                      .download_context = &(int){STDOUT_FILENO}});

    enum kind source_kind, destination_kind;
    AUTO_TARGET struct target target = {0};
    TRY(guest_kind(&guest, &source_kind));
    if (source_kind == KIND_MISSING || source_kind == KIND_OTHER)
        return error_input(NULL, "%s has no file or directory \"%s\"", guest.vm, guest.path);
    struct stat status;
    if (stat(destination, &status) == 0 && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode))
        return error_input(NULL, "\"%s\" is neither a file nor a directory", destination);
    TRY(local_kind(destination, true, &destination_kind));
    TRY(choose_target(is_home(guest.path) ? "." : guest.path, source_kind, destination,
                      destination_kind, &target));

    AUTO_CLOSE int fd = open(target.directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return error_host(errno, "open the directory \"%s\"", target.directory);
    if (source_kind == KIND_DIRECTORY)
        TRY(enter_target(&target, &fd));
    return download(invocation, &guest, fd, source_kind == KIND_FILE ? target.name : NULL);
}

/* Finds the colon of VM:PATH. A local name with a colon needs a slash before it: ./a:b. */
static char *find_colon(char *operand)
{
    char *first = operand + strcspn(operand, ":/");
    return *first == ':' && first > operand && operand[0] != '.' ? first : NULL;
}

static struct error *copy(struct invocation *invocation)
{
    char *source = invocation->operands[0], *destination = invocation->operands[1];
    bool outwards = find_colon(source);
    char *remote = outwards ? source : destination, *local = outwards ? destination : source;
    char *colon = find_colon(remote);
    if (!colon || find_colon(local) || !colon[1] || !local[0])
        return error_input("usage", "give one local path and one VM:PATH");
    *colon = '\0';
    struct id id = {0};
    TRY(id_prefix_find(invocation->client, "vms", ID_PREFIX_VM, remote, &id));
    struct guest_path guest = {invocation->client, id.text[0] ? id.text : remote, colon + 1,
                               GUEST_ROOT, .service = json_text_at(invocation->flags, "service")};
    return printable_error(outwards ? copy_out(invocation, guest, local)
                                    : copy_in(invocation->flags, local, guest));
}

const struct verb verb_cp = {
    .name = "cp",
    .operands = "SOURCE DESTINATION",
    .summary = "Copy a file or a directory into a VM or out of it",
    .details =
        "One side is VM:PATH. A DESTINATION that is a directory receives SOURCE under its own\n"
        "name, or only its contents if SOURCE ends in \"/.\". \"-\" is a tar on standard input\n"
        "or output.",
    .examples = "cloche cp project task:/root\n"
                "cloche cp task:/root/project/report.xml .\n"
                "git archive HEAD | cloche cp - task:/src",
    .flags = {cp_flags, download_flags, client_flags},
    .min_operands = 2,
    .max_operands = 2,
    .run = copy,
};
