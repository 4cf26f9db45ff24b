#include "api/cli/workdir.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "api/cli/git_ignored.h"
#include "api/cli/guest_tree.h"
#include "api/cli/printable.h"
#include "api/cli/session.h"
#include "api/cli/table.h"
#include "base/text.h"
#include "base/tree.h"

/* Made world-writable in the guest's root, so that the command's user can create the copy in it. */
#define GUEST_PARENT "workdir"

const struct flag workdir_flags[] = {
    {"workdir", 0, FLAG_TEXT, "DIR", "run in a copy of this local directory, and list the changes"},
    {"output", 'o', FLAG_TEXT, "DIR", "bring that copy back into this new or empty directory"},
    {"exclude", 0, FLAG_LIST, "PATTERN", "leave this out of the copy, such as '*.log'; repeatable"},
    {0},
};

struct workdir {
    struct guest_path copy;
    char *local_path, *guest_path;
    int output_fd;
    struct file_list before, after;
};

static void workdir_release(struct workdir *workdir)
{
    free(workdir->local_path);
    free(workdir->guest_path);
    fd_close(&workdir->output_fd);
    file_list_release(&workdir->before);
    file_list_release(&workdir->after);
}

DEFINE_AUTO(DIR *, closedir)

static struct error *check_output(const char *path)
{
    AUTO(closedir) DIR *directory = opendir(path);
    if (!directory)
        return errno == ENOENT ? NULL : error_host(errno, "open --output \"%s\"", path);
    for (const struct dirent *entry; (entry = readdir(directory));)
        if (!text_equal(entry->d_name, ".") && !text_equal(entry->d_name, ".."))
            return error_input(NULL, "--output \"%s\" is not empty", path);
    return NULL;
}

struct error *workdir_check(const json_t *flags)
{
    const char *source = json_text_at(flags, "workdir"), *output = json_text_at(flags, "output");
    if (!source)
        return output || json_object_get(flags, "exclude")
                   ? error_input("usage", "--%s needs --workdir", output ? "output" : "exclude")
                   : NULL;
    AUTO(closedir) DIR *directory = opendir(source);
    if (!directory)
        return error_host(
            errno,
            "open --workdir \"%s\", a directory of this machine (for one in the guest, use -w)",
            source);
    return output ? check_output(output) : NULL;
}

static struct error *copy_in(struct workdir *workdir, const json_t *flags)
{
    const char *source = json_text_at(flags, "workdir");
    workdir->local_path = realpath(source, NULL);
    if (!workdir->local_path)
        return error_host(errno, "find \"%s\"", source);
    AUTO_JSON json_t *utf8 = json_string(basename(workdir->local_path));
    const char *name = json_string_length(utf8) ? json_string_value(utf8) : "copy";
    workdir->guest_path = text_format("/" GUEST_PARENT "/%s", name);
    if (!workdir->guest_path)
        return error_no_memory();

    struct guest_path *copy = &workdir->copy;
    TRY(guest_tree_stream(&(struct guest_path){copy->client, copy->vm, "/", GUEST_ROOT}, "PUT",
                          pack_shared_directory, GUEST_PARENT));
    copy->path = workdir->guest_path;
    TRY(guest_tree_stream(copy, "PUT", pack_tree,
                          &(struct packing){workdir->local_path, ".", .files = &workdir->before,
                                            .excludes = json_object_get(flags, "exclude")}));
    git_ignored_report(workdir->local_path, &workdir->before);
    return NULL;
}

/*
 * Call it after the copy, since the output may lie inside the source, and before the command, so
 * that a bad path fails before any work is done.
 */
static struct error *open_output(struct workdir *workdir, const char *path)
{
    if (make_directories(path, ACCESSPERMS) < 0 || access(path, W_OK) < 0 ||
        (workdir->output_fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC)) < 0)
        return error_host(errno, "make --output \"%s\"", path);
    return NULL;
}

static struct error *prepare(struct workdir *workdir, const json_t *flags, json_t *request)
{
    TRY(error_wrap(copy_in(workdir, flags), "copy --workdir in"));
    if (json_text_at(flags, "output"))
        TRY(open_output(workdir, json_text_at(flags, "output")));
    const char *cwd = json_text_at(request, "cwd");
    if (cwd && cwd[0] == '/')
        return NULL;
    return json_put(request, "cwd",
                    json_sprintf("%s%s%s", workdir->guest_path, cwd ? "/" : "", cwd ? cwd : ""));
}

static struct error *collect(struct workdir *workdir, const json_t *flags, json_t **changes)
{
    struct unpacking unpacking = {workdir->output_fd, NULL,
                                  (uint64_t)json_integer_at(flags, "max-size", UNPACK_DEFAULT_MIB),
                                  &workdir->after};
    workdir->copy.user = GUEST_ROOT;
    AUTO(error_free)
    struct error *error = guest_tree_stream(&workdir->copy, "GET", unpack_tree, &unpacking);
    if (error && !text_equal(error->code, "file_not_found"))
        return error_wrap(TAKE(error), "copy --workdir back");
    return file_list_compare(&workdir->before, &workdir->after, changes);
}

/* Prints to standard error, since standard output belongs to the command. */
static void print_changes(json_t *changes)
{
    size_t count = 0;
    const char *kind;
    json_t *names;
    json_object_foreach(changes, kind, names)
        for (size_t i = 0; i < json_array_size(names); i++, count++)
            fprintf(stderr, "%-8s %s\n", kind, json_string_value(json_array_get(names, i)));
    if (!count)
        fputs("no changes\n", stderr);
}

struct error *workdir_run(struct invocation *invocation, const char *vm, json_t *request,
                          int signal_fd)
{
    __attribute__((cleanup(workdir_release))) struct workdir workdir = {
        .copy = {invocation->client, vm, .user = json_text_at(request, "user")}, .output_fd = -1};
    AUTO_JSON json_t *result = NULL, *changes = NULL;
    client_set_interrupt(invocation->client, signal_fd);
    TRY(printable_error(prepare(&workdir, invocation->flags, request)));
    TRY(session_collect(invocation, vm, request, signal_fd, &result));

    /* A failure to copy back must give our exit code, not the command's. */
    int exit_code = invocation->exit_code;
    invocation->exit_code = 0;
    client_set_interrupt(invocation->client, signal_fd);
    TRY(printable_error(collect(&workdir, invocation->flags, &changes)));
    invocation->exit_code = exit_code;
    if (!result) {
        print_changes(changes);
        return NULL;
    }
    TRY(json_put(result, "changes", json_incref(changes)));
    print_json(result);
    return NULL;
}
