#include <stdio.h>

#include "api/cli/id_prefix.h"
#include "api/cli/processes.h"
#include "api/cli/quantity.h"
#include "api/cli/verbs.h"
#include "base/log.h"
#include "base/text.h"

static const struct flag kill_flags[] = {
    {"signal", 's', FLAG_TEXT, "SIGNAL", "send this to the process's group (default: KILL)"},
    {"rm", 0, FLAG_SWITCH, NULL, "or: kill all that it has started, and forget its output"},
    {0},
};

/* As after `docker kill`, what its processes have written is on its disk. */
static struct error *kill_vm(struct client *client, const char *vm)
{
    AUTO_JSON json_t *request = json_pack("{s:i}", "timeout_ms", 0);
    struct id id = {0};
    TRY(id_prefix_find(client, "vms", ID_PREFIX_VM, vm, &id));
    return client_call(client, "POST", request, NULL, "/v1/vms/%s/stop", id.text[0] ? id.text : vm);
}

static struct error *kill_process(const struct invocation *invocation, const char *vm,
                                  const char *process)
{
    const char *signal = json_text_at(invocation->flags, "signal") ?: "KILL";
    int64_t number;
    AUTO_JSON json_t *id = NULL, *request = json_object();
    TRY(processes_find(invocation->client, vm, process, &id));
    if (json_true_at(invocation->flags, "rm"))
        return client_call(invocation->client, "DELETE", NULL, NULL, "/v1/vms/%s/processes/%s", vm,
                           json_string_value(id));
    TRY(json_put(request, "signal",
                 quantity_count(signal, &number) ? json_integer(number) : json_from_text(signal)));
    return client_call(invocation->client, "POST", request, NULL, "/v1/vms/%s/processes/%s/signal",
                       vm, json_string_value(id));
}

/* Docker's `kill A B` takes two containers. But a mistaken PROCESS must not stop the whole VM. */
static bool names_only_vms(const struct invocation *invocation)
{
    for (size_t i = 1; i < invocation->operand_count; i++) {
        const char *word = invocation->operands[i];
        struct id id = {0};
        error_free(id_prefix_find(invocation->client, "vms", ID_PREFIX_VM, word, &id));
        AUTO(error_free)
        struct error *error = client_call(invocation->client, "GET", NULL, NULL, "/v1/vms/%s",
                                          id.text[0] ? id.text : word);
        if (error || !word[strspn(word, "0123456789")])
            return false;
    }
    return true;
}

static struct error *kill_all(struct invocation *invocation)
{
    bool has_signal = json_text_at(invocation->flags, "signal"),
         removes = json_true_at(invocation->flags, "rm");
    if (has_signal && removes)
        return error_input("usage", "give --signal or --rm, not both");
    if (names_only_vms(invocation))
        return has_signal || removes
                   ? error_input("usage", "--%s needs a PROCESS; `cloche ps %s` lists them",
                                 removes ? "rm" : "signal", invocation->operands[0])
                   : for_each_operand(invocation, kill_vm);
    for (size_t i = 1; i < invocation->operand_count; i++) {
        struct error *error =
            kill_process(invocation, invocation->operands[0], invocation->operands[i]);
        if (error)
            invocation->exit_code = 1;
        else
            puts(invocation->operands[i]);
        log_error(error);
    }
    return NULL;
}

const struct verb verb_kill = {
    .name = "kill",
    .operands = "VM [PROCESS...]",
    .summary = "Kill background processes, or stop a VM at once",
    .details = "PROCESS is an id or a pid that `cloche ps VM` shows. Without one, all processes\n"
               "of the VM are killed and it stops. Its disk stays.",
    .examples = "cloche kill task $(cloche exec -d task sleep 600)\n"
                "cloche kill task",
    .flags = {kill_flags, client_flags},
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .run = kill_all,
};
