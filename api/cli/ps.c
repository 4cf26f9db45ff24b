#include "api/cli/processes.h"
#include "api/cli/table.h"
#include "api/cli/verbs.h"

const struct flag list_flags[] = {
    {"label", 'l', FLAG_LIST, "KEY[=VALUE]", "only those with this label; repeatable"},
    {"quiet", 'q', FLAG_SWITCH, NULL, "print only ids"},
    {0},
};

const struct flag only_ids_flags[] = {
    {"quiet", 'q', FLAG_SWITCH, NULL, "print only ids"},
    {0},
};

static const struct flag ps_flags[] = {
    {"all", 'a', FLAG_SWITCH, NULL, "as without it: stopped VMs are always listed"},
    {0},
};

static const struct column columns[] = {
    {"ID", "id"},
    {"NAME", "name"},
    {"STATE", "state"},
    {"IMAGE", "image"},
    {"CPUS", "vcpus"},
    {"MEMORY", "memory_mib", COLUMN_MIB},
    {"CREATED", "created_at", COLUMN_AGE},
    {"LABELS", "labels"},
    {0},
};

static const struct column process_columns[] = {
    {"ID", "id"},
    {"PID", "pid"},
    {"STATE", "state"},
    {"EXIT", "exit_code"},
    {"STARTED", "started_at", COLUMN_AGE},
    {"COMMAND", "command"},
    {0},
};

static struct error *list_processes(struct invocation *invocation)
{
    AUTO_JSON json_t *processes = NULL;
    if (json_object_get(invocation->flags, "label"))
        return error_input("usage", "--label chooses VMs, and cannot be given with one");
    TRY(processes_list(invocation->client, invocation->operands[0], &processes));
    print_list(invocation->flags, process_columns, processes);
    return NULL;
}

static struct error *ps(struct invocation *invocation)
{
    if (invocation->operand_count)
        return list_processes(invocation);
    AUTO_JSON json_t *vms = NULL;
    TRY(client_list(invocation->client, "vms", json_object_get(invocation->flags, "label"), &vms));
    print_list(invocation->flags, columns, vms);
    return NULL;
}

const struct verb verb_ps = {
    .name = "ps",
    .alias = "ls",
    .operands = "[VM]",
    .summary = "List VMs, or the background processes of one",
    .examples = "cloche ps\n"
                "cloche ps task\n"
                "cloche rm $(cloche ps -q -l team=evals)",
    .flags = {list_flags, ps_flags, json_flags, client_flags},
    .max_operands = 1,
    .run = ps,
};
