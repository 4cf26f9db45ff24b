#include <stdio.h>

#include "api/cli/processes.h"
#include "api/cli/quantity.h"
#include "api/cli/verbs.h"
#include "base/log.h"
#include "base/text.h"

/* A process is no operand: `kill VM $(...)` would stop the whole VM when the list is empty. */
static const struct flag kill_flags[] = {
    {"process", 'p', FLAG_LIST, "PROCESS", "kill only this background process; repeatable"},
    {"signal", 's', FLAG_TEXT, "SIGNAL", "send this to the process's group (default: KILL)"},
    {"rm", 0, FLAG_SWITCH, NULL, "or: kill all that it has started, and forget its output"},
    {0},
};

/* As after `docker kill`, what its processes have written is on its disk. */
static struct error *kill_vm(struct client *client, const char *vm)
{
    AUTO_JSON json_t *request = json_pack("{s:i}", "timeout_ms", 0);
    return client_call(client, "POST", request, NULL, "/v1/vms/%s/stop", vm);
}

/* All must exist before any is stopped, since a later operand may be meant as a process. */
static struct error *kill_vms(struct invocation *invocation)
{
    if (json_text_at(invocation->flags, "signal") || json_true_at(invocation->flags, "rm"))
        return error_input("usage", "--signal and --rm need -p PROCESS; `cloche ps %s` lists them",
                           invocation->operands[0]);
    for (size_t i = 1; i < invocation->operand_count; i++) {
        AUTO(error_free)
        struct error *error = client_call(invocation->client, "GET", NULL, NULL, "/v1/vms/%s",
                                          invocation->operands[i]);
        if (error)
            return error_input(error->code, "%s; if that is a process, use `cloche kill %s -p %s`",
                               error->message, invocation->operands[0], invocation->operands[i]);
    }
    return for_each_operand(invocation, kill_vm);
}

static struct error *kill_process(const struct invocation *invocation, const char *process)
{
    const char *vm = invocation->operands[0],
               *signal = json_text_at(invocation->flags, "signal") ?: "KILL";
    int64_t number;
    AUTO_JSON json_t *id = NULL, *request = json_object();
    TRY(processes_find(invocation->client, vm, process, &id));
    if (json_true_at(invocation->flags, "rm"))
        return client_call(invocation->client, "DELETE", NULL, NULL, "/v1/vms/%s/processes/%s", vm,
                           json_string_value(id));
    TRY(json_put(request, "signal",
                 quantity_count(signal, &number) ? json_integer(number) : json_from_text(signal)));
    return error_wrap(client_call(invocation->client, "POST", request, NULL,
                                  "/v1/vms/%s/processes/%s/signal", vm, json_string_value(id)),
                      "kill %s", process);
}

static struct error *kill_all(struct invocation *invocation)
{
    const json_t *processes = json_object_get(invocation->flags, "process");
    if (!processes)
        return kill_vms(invocation);
    if (invocation->operand_count > 1)
        return error_input("usage", "give one VM, and -p before each of its processes");
    if (json_text_at(invocation->flags, "signal") && json_true_at(invocation->flags, "rm"))
        return error_input("usage", "give --signal or --rm, not both");
    for (size_t i = 0; i < json_array_size(processes); i++) {
        const char *process = json_string_value(json_array_get(processes, i));
        struct error *error = kill_process(invocation, process);
        if (error)
            invocation->exit_code = 1;
        else
            puts(process);
        log_error(error);
    }
    return NULL;
}

const struct verb verb_kill = {
    .name = "kill",
    .operands = "VM...",
    .summary = "Stop VMs at once, or kill a VM's background processes",
    .details = "PROCESS is an id or a pid that `cloche ps VM` shows. Without one, all processes\n"
               "of the VM are killed and it stops. Its disk stays.",
    .examples = "cloche kill task -p $(cloche exec -d task sleep 600)\n"
                "cloche kill task",
    .flags = {kill_flags, client_flags},
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .run = kill_all,
};
