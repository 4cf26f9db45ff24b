#include "api/cli/verbs.h"

static struct error *suspend_one(struct client *client, const char *vm)
{
    return client_call(client, "POST", NULL, NULL, "/v1/vms/%s/suspend", vm);
}

static struct error *suspend_all(struct invocation *invocation)
{
    return for_each_operand(invocation, suspend_one);
}

const struct verb verb_suspend = {
    .name = "suspend",
    .operands = "VM...",
    .summary = "Save VMs and free their memory, until a resume or their next command",
    .examples = "cloche suspend task",
    .flags = {client_flags},
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .run = suspend_all,
};
