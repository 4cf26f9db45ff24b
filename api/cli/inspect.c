#include "api/cli/table.h"
#include "api/cli/verbs.h"

static struct error *inspect(struct invocation *invocation)
{
    AUTO_JSON json_t *vm = NULL;
    TRY(client_call(invocation->client, "GET", NULL, &vm, "/v1/vms/%s", invocation->operands[0]));
    print_json(vm);
    return NULL;
}

const struct verb verb_inspect = {
    .name = "inspect",
    .operands = "VM",
    .summary = "Print all about a VM as JSON",
    .examples = "cloche inspect task",
    .flags = {json_flags, client_flags},
    .min_operands = 1,
    .max_operands = 1,
    .run = inspect,
};
