#include <errno.h>
#include <stdio.h>
#include <sys/ioctl.h>

#include "api/cli/table.h"
#include "api/cli/verbs.h"
#include "base/io.h"
#include "base/text.h"

#define FIRST_INTERVAL_US 250000
#define HEAD_ROWS 4
#define CLEAR_SCREEN "\033[H\033[J"

static const struct flag top_flags[] = {
    {"interval", 'd', FLAG_MILLISECONDS, "TIME", "between two views (default: 2)"},
    {"count", 'n', FLAG_NUMBER, "N", "end after so many (default: 1, unless on a terminal)"},
    {"no-stream", 0, FLAG_SWITCH, NULL, "the same as --count 1"},
    {"label", 'l', FLAG_LIST, "KEY[=VALUE]", "only VMs with this label; repeatable"},
    {0},
};

static const struct column columns[] = {
    {"VM", "name|id"},
    {"OWNER", "owner_name|owner"},
    {"STATE", "state"},
    {"CPU%", "percent"},
    {"CPUS", "vcpus"},
    {"RESIDENT", "resident_bytes", COLUMN_BYTES},
    {"MEMORY", "memory_mib", COLUMN_MIB},
    {"IMAGE", "image"},
    {0},
};

struct sample {
    json_t *vms; /* by id */
    uint64_t taken_us;
};

static void sample_release(struct sample *sample)
{
    json_decref(sample->vms);
}

static struct error *find_chosen(const struct invocation *invocation, json_t *ids)
{
    for (size_t i = 0; i < invocation->operand_count; i++) {
        AUTO_JSON json_t *vm = NULL;
        TRY(client_call(invocation->client, "GET", NULL, &vm, "/v1/vms/%s",
                        invocation->operands[i]));
        if (json_array_append(ids, json_object_get(vm, "id")) < 0)
            return error_no_memory();
    }
    return NULL;
}

/* Takes a new sample, and computes each VM's CPU percentage since the previous one. */
static struct error *resample(struct invocation *invocation, const json_t *chosen,
                              struct sample *sample)
{
    AUTO_JSON json_t *list = NULL, *vms = json_object();
    TRY(client_list(invocation->client, "inventory?kind=vm",
                    json_object_get(invocation->flags, "label"), &list));
    uint64_t now_us = monotonic_us();
    size_t index;
    json_t *vm;
    json_array_foreach(list, index, vm) {
        const char *id = json_text_at(vm, "id");
        if (json_array_size(chosen) && !json_has_text(chosen, id))
            continue;
        int64_t used_ms = json_integer_at(vm, "processor_ms", 0);
        used_ms -= json_integer_at(json_object_get(sample->vms, id), "processor_ms", used_ms);
        TRY(json_put(
            vm, "percent",
            json_integer(MAX(used_ms, 0) * 100000 / (int64_t)(now_us - sample->taken_us))));
        TRY(json_put(vms, id, json_incref(vm)));
    }
    sample_release(sample);
    *sample = (struct sample){TAKE(vms), now_us};
    return NULL;
}

static int busiest_first(const void *first, const void *second)
{
    const json_t *one = *(json_t *const *)first, *other = *(json_t *const *)second;
    int64_t lead = json_integer_at(one, "percent", 0) - json_integer_at(other, "percent", 0);
    return lead ? (lead < 0) - (lead > 0)
                : strcmp(json_text_at(one, "id"), json_text_at(other, "id"));
}

static struct error *show(json_t *vms, size_t rows_max)
{
    size_t count = 0, running = 0;
    int64_t percent = 0, resident_bytes = 0;
    AUTO_FREE json_t **order = calloc(json_object_size(vms) + 1, sizeof(json_t *));
    AUTO_JSON json_t *rows = json_array();
    if (!order)
        return error_no_memory();
    const char *id;
    json_t *vm;
    json_object_foreach(vms, id, vm) {
        order[count++] = vm;
        running += text_equal(json_text_at(vm, "state"), "running");
        percent += json_integer_at(vm, "percent", 0);
        resident_bytes += json_integer_at(vm, "resident_bytes", 0);
    }
    qsort(order, count, sizeof(json_t *), busiest_first);
    for (size_t i = 0; i < MIN(count, rows_max); i++)
        json_array_append(rows, order[i]);
    char resident[CELL_BYTES];
    format_bytes(resident, (double)resident_bytes);
    printf("VMs: %zu, running: %zu, CPU: %lld%%, resident: %s\n\n", count, running,
           (long long)percent, resident);
    print_table(columns, rows);
    return fflush(stdout) != 0 ? error_host(errno, "write the output") : NULL;
}

static struct error *top(struct invocation *invocation)
{
    bool live = isatty(STDOUT_FILENO);
    int64_t count = json_integer_at(invocation->flags, "count", live ? INT64_MAX : 1),
            interval_ms = json_integer_at(invocation->flags, "interval", 2000);
    if (interval_ms < FIRST_INTERVAL_US / 1000 || interval_ms > 3600000)
        return error_input("usage", "--interval is from 0.25s to 1h");
    if (json_true_at(invocation->flags, "no-stream"))
        count = 1;
    AUTO_JSON json_t *chosen = json_array();
    TRY(find_chosen(invocation, chosen));
    __attribute__((cleanup(sample_release))) struct sample sample = {0};
    TRY(resample(invocation, chosen, &sample));
    for (int64_t view = 0; view < count; view++) {
        struct winsize size = {0};
        usleep(view ? (useconds_t)interval_ms * 1000 : FIRST_INTERVAL_US);
        TRY(resample(invocation, chosen, &sample));
        bool fits = live && ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row > HEAD_ROWS;
        fputs(live ? CLEAR_SCREEN : view ? "\n" : "", stdout);
        TRY(show(sample.vms, fits ? (size_t)size.ws_row - HEAD_ROWS : SIZE_MAX));
    }
    return NULL;
}

const struct verb verb_top = {
    .name = "top",
    .operands = "[VM...]",
    .summary = "Watch the VMs' use of processors and memory, the busiest first",
    .details = "Resident memory includes what a VM shares with its clones. Ctrl-C ends it.\n"
               "For the processes in a VM, see `cloche ps VM`.",
    .examples = "cloche top\n"
                "cloche top -n 1 -l team=evals",
    .flags = {top_flags, client_flags},
    .max_operands = SIZE_MAX,
    .run = top,
};
