#include "api/cli/processes.h"
#include "api/cli/quantity.h"
#include "api/cli/session.h"
#include "api/cli/verbs.h"
#include "base/log.h"
#include "base/text.h"

static const struct flag logs_flags[] = {
    {"follow", 'f', FLAG_SWITCH, NULL, "go on until the process exits"},
    {"tail", 'n', FLAG_TEXT, "N", "start with the last N lines of each stream (default: all)"},
    {0},
};

static struct error *print_tail(struct span text, int64_t lines, int fd)
{
    size_t start = text.size;
    for (; lines > 0 && start > 0; lines--) {
        const uint8_t *newline = memrchr(text.data, '\n', start - 1);
        start = newline ? (size_t)(newline + 1 - text.data) : 0;
    }
    span_advance(&text, start);
    return client_write_to_fd(&fd, text);
}

static struct error *print_stream(const json_t *output, const char *name, int64_t lines, int fd)
{
    AUTO_BUFFER struct buffer storage = {0};
    struct span bytes;
    TRY(json_to_bytes(json_object_get(output, name), ENCODING_BASE64, &storage, &bytes));
    return print_tail(bytes, lines, fd);
}

static struct error *gather(void *buffer, struct span piece)
{
    buffer_append(buffer, piece.data, piece.size);
    return ((struct buffer *)buffer)->failed ? error_no_memory() : NULL;
}

static struct error *print_console(struct client *client, const char *vm, int64_t lines)
{
    AUTO_BUFFER struct buffer text = {0};
    struct transfer console = {"GET", .download = gather, .download_context = &text};
    TRY(client_transfer(client, &console, "/v1/vms/%s/console", vm));
    TRY(print_tail(buffer_span(&text), lines, STDOUT_FILENO));
    if (isatty(STDERR_FILENO))
        log_line("that was the console; `cloche ps %s` lists processes with output of their own",
                 vm);
    return NULL;
}

static struct error *find_only_process(struct client *client, const char *vm, json_t **id)
{
    AUTO_JSON json_t *processes = NULL;
    TRY(processes_list(client, vm, &processes));
    if (json_array_size(processes) != 1)
        return error_input("usage",
                           "--follow needs a PROCESS, since the VM has %zu; see `cloche ps %s`",
                           json_array_size(processes), vm);
    *id = json_incref(json_object_get(json_array_get(processes, 0), "id"));
    return NULL;
}

static struct error *logs(struct invocation *invocation)
{
    struct client *client = invocation->client;
    const char *vm = invocation->operands[0], *process = invocation->operands[1],
               *tail = json_text_at(invocation->flags, "tail") ?: "all";
    bool follow = json_true_at(invocation->flags, "follow");
    int64_t lines = INT64_MAX;
    if (!text_equal(tail, "all") && !quantity_count(tail, &lines))
        return error_input("usage", "--tail needs a number of lines or \"all\", not \"%s\"", tail);
    if (!process && !follow)
        return print_console(client, vm, lines);

    AUTO_JSON json_t *id = NULL, *output = NULL;
    TRY(process ? processes_find(client, vm, process, &id) : find_only_process(client, vm, &id));
    if (!follow || lines < INT64_MAX) {
        TRY(client_call(client, "GET", NULL, &output,
                        "/v1/vms/%s/processes/%s/output?encoding=base64", vm,
                        json_string_value(id)));
        TRY(print_stream(output, "stdout", lines, STDOUT_FILENO));
        TRY(print_stream(output, "stderr", lines, STDERR_FILENO));
    }
    return follow ? session_follow(client, vm, json_string_value(id),
                                   json_integer_at(output, "next_offset", 0))
                  : NULL;
}

const struct verb verb_logs = {
    .name = "logs",
    .operands = "VM [PROCESS]",
    .summary = "Print a VM's console, or a background process's output",
    .details = "With --follow, PROCESS can be left out if the VM has only one.",
    .examples = "cloche logs --tail 20 task\n"
                "cloche logs -f task $(cloche exec -d task du -s /etc)",
    .flags = {logs_flags, client_flags},
    .min_operands = 1,
    .max_operands = 2,
    .run = logs,
};
