/* `cloche snapshot export` and `import`. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>

#include "api/cli/pipe_thread.h"
#include "api/cli/progress.h"
#include "api/cli/table.h"
#include "api/cli/verbs.h"
#include "base/text.h"

static const struct flag export_flags[] = {
    {"output", 'o', FLAG_TEXT, "FILE", "write to FILE, not to standard output"},
    {"base", 0, FLAG_TEXT, "SNAPSHOT", "leave out this ancestor, which the receiver has"},
    {"no-image", 0, FLAG_SWITCH, NULL, "leave out the image, which the receiver has"},
    QUIET_PROGRESS_FLAG,
    {0},
};

static struct error *download(const struct invocation *invocation, int fd)
{
    const char *snapshot = invocation->operands[0], *base = json_text_at(invocation->flags, "base");
    struct transfer transfer = {"GET", .download = client_write_to_fd, .download_context = &fd};
    AUTO_PROGRESS struct progress_line progress = {"Exporting"};
    progress_start(&progress, invocation->flags, &transfer);
    if (base)
        return client_transfer(invocation->client, &transfer, "/v1/snapshots/%s/archive?base=%s",
                               snapshot, base);
    return client_transfer(invocation->client, &transfer, "/v1/snapshots/%s/archive?image=%s",
                           snapshot,
                           json_true_at(invocation->flags, "no-image") ? "false" : "true");
}

/* Downloads to a temporary name and renames it, so that a failure leaves an old file intact. */
static struct error *download_to_file(const struct invocation *invocation, const char *path)
{
    AUTO_FREE char *partial = text_format("%s.XXXXXX", path);
    AUTO_CLOSE int fd = partial ? mkostemp(partial, O_CLOEXEC) : -1;
    if (fd < 0)
        return error_host(errno, "create \"%s\"", path);
    struct error *error = download(invocation, fd);
    if (!error && (fsync(fd) < 0 || rename(partial, path) < 0))
        error = error_host(errno, "create \"%s\"", path);
    if (error)
        unlink(partial);
    return error;
}

static struct error *export_snapshot(struct invocation *invocation)
{
    const char *path = json_text_at(invocation->flags, "output");
    if (path && !text_equal(path, "-"))
        return download_to_file(invocation, path);
    if (isatty(STDOUT_FILENO))
        return error_input("usage",
                           "an archive is not for a terminal: redirect it, or give -o FILE");
    return download(invocation, STDOUT_FILENO);
}

const struct verb verb_snapshot_export = {
    .name = "export",
    .operands = "SNAPSHOT",
    .summary = "Write a snapshot as one zstd stream, for another host to import",
    .examples =
        "cloche snapshot export -o clean.zst clean\n"
        "cloche snapshot export --base clean step-2 | ssh node.example.com cloche snapshot import",
    .flags = {export_flags, client_flags},
    .min_operands = 1,
    .max_operands = 1,
    .run = export_snapshot,
};

static const struct flag import_flags[] = {
    {"name", 0, FLAG_TEXT, "NAME", "its name here, in place of the one it had"},
    QUIET_PROGRESS_FLAG,
    {0},
};

static struct error *import_snapshot(struct invocation *invocation)
{
    const char *path = invocation->operand_count ? invocation->operands[0] : "-";
    const char *name = json_text_at(invocation->flags, "name");
    AUTO_CLOSE int fd =
        text_equal(path, "-") ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_host(errno, "open \"%s\"", path);
    if (isatty(fd))
        return error_input("usage", "give the FILE, or pipe the export in");

    AUTO_JSON json_t *snapshot = NULL;
    struct transfer transfer = {"POST", .upload = upload_from_fd, .upload_context = &fd,
                                .answer = &snapshot};
    AUTO_PROGRESS struct progress_line progress = {"Importing", "Verifying", progress_total_of(fd)};
    progress_start(&progress, invocation->flags, &transfer);
    TRY(name ? client_transfer(invocation->client, &transfer, "/v1/snapshots?name=%s", name)
             : client_transfer(invocation->client, &transfer, "/v1/snapshots"));
    progress_stop(&progress);
    if (json_true_at(invocation->flags, "json"))
        print_json(snapshot);
    else
        puts(json_text_at(snapshot, "id"));
    return NULL;
}

const struct verb verb_snapshot_import = {
    .name = "import",
    .operands = "[FILE]",
    .summary = "Verify an export, from FILE or standard input, and make a snapshot of it",
    .examples = "cloche snapshot import clean.zst",
    .flags = {import_flags, json_flags, client_flags},
    .max_operands = 1,
    .run = import_snapshot,
};
