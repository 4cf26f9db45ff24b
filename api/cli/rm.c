#include "api/cli/verbs.h"

static struct error *destroy_one(struct client *client, const char *vm)
{
    return client_call(client, "DELETE", NULL, NULL, "/v1/vms/%s", vm);
}

static struct error *destroy_all(struct invocation *invocation)
{
    return for_each_operand(invocation, destroy_one);
}

static const struct flag rm_flags[] = {
    {"force", 'f', FLAG_SWITCH, NULL, "as without it: a running VM is destroyed too"},
    {0},
};

const struct verb verb_rm = {
    .name = "rm",
    .operands = "VM...",
    .summary = "Destroy VMs, running or not",
    .examples = "cloche rm task",
    .flags = {rm_flags, client_flags},
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .run = destroy_all,
};
