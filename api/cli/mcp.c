#include "api/cli/private_daemon.h"
#include "api/cli/session.h"
#include "api/cli/verbs.h"
#include "api/mcp/network.h"
#include "api/mcp/server.h"

static const struct flag mcp_flags[] = {PRIVATE_DAEMON_FLAG, {0}};

static struct error *use_existing_vm(struct invocation *invocation, json_t *create_body,
                                     struct sandbox *sandbox)
{
    AUTO_JSON json_t *vm = NULL;
    if (json_object_size(create_body) || json_object_get(invocation->flags, "accel"))
        return error_input("usage",
                           "the options for a new VM cannot be given with one that exists");
    TRY(client_call(invocation->client, "GET", NULL, &vm, "/v1/vms/%s", invocation->operands[0]));
    sandbox->vm = strdup(json_text_at(vm, "id"));
    sandbox->network_text = network_describe(json_object_get(vm, "network"));
    return sandbox->vm ? NULL : error_no_memory();
}

static struct error *mcp(struct invocation *invocation)
{
    AUTO_JSON json_t *create_body = json_object();
    AUTO_CLOSE int signal_fd = -1;
    AUTO(private_daemon_stop) struct private_daemon *daemon = NULL;
    TRY(session_catch_signals(&signal_fd));
    if (!invocation->operand_count)
        TRY(private_daemon_start_if_needed(invocation, signal_fd, &daemon));
    TRY(create_request(invocation, create_body));
    TRY(start_from_flags(invocation, create_body));

    __attribute__((cleanup(sandbox_close))) struct sandbox sandbox = {
        invocation->client, invocation->operand_count ? NULL : create_body};
    if (invocation->operand_count)
        TRY(use_existing_vm(invocation, create_body, &sandbox));
    else
        sandbox.network_text = network_describe(json_object_get(create_body, "network"));
    return sandbox.network_text ? mcp_serve(&sandbox, signal_fd) : error_no_memory();
}

const struct verb verb_mcp = {
    .name = "mcp",
    .operands = "[VM]",
    .summary = "Serve a sandbox to an MCP client, on standard input and output",
    .details =
        "Without a VM it creates one at the first tool call, and destroys it at the end. It uses\n"
        "your daemon if one is running, and otherwise starts a private one.",
    .examples = "cloche mcp --image debian --allow example.com --rule 'ask exec git push*'\n"
                "cloche mcp task",
    .flags = {create_flags, start_flags, policy_flags, rule_flags, mcp_flags, client_flags},
    .max_operands = 1,
    .run = mcp,
};
