#include <stdio.h>

#include "api/cli/session.h"
#include "api/cli/verbs.h"
#include "rootfs/protocol/protocol.h"

static const struct flag shell_flags[] = {
    {"env", 'e', FLAG_ENV, "KEY[=VALUE]", "set a variable, or pass yours on; repeatable"},
    ENV_FILE_FLAG,
    {"cwd", 'w', FLAG_TEXT, "DIR", "start in this directory of the guest"},
    {"user", 'u', FLAG_TEXT, "USER[:GROUP]", "be this user"},
    SERVICE_FLAG,
    {"detach", 'd', FLAG_SWITCH, NULL, "open one for `cloche exec --shell`, and print its id"},
    {0},
};

static struct error *open_lasting_shell(struct invocation *invocation)
{
    AUTO_JSON json_t *request = NULL, *process = NULL;
    TRY(session_request(invocation, (char *[]){NULL}, &request));
    json_object_del(request, "argv");
    TRY(client_call(invocation->client, "POST", request, &process, "/v1/vms/%s/shells",
                    invocation->operands[0]));
    puts(json_text_at(process, "id"));
    return NULL;
}

static struct error *shell(struct invocation *invocation)
{
    if (json_true_at(invocation->flags, "detach"))
        return open_lasting_shell(invocation);
    char *words[] = {"/bin/sh", "-c", BEST_SHELL_SCRIPT, NULL};
    AUTO_JSON json_t *request = NULL;
    AUTO_CLOSE int signal_fd = -1;
    TRY(json_put(invocation->flags, "interactive", json_true()));
    TRY(json_put(invocation->flags, "tty", json_boolean(isatty(STDIN_FILENO))));
    TRY(session_request(invocation, words, &request));
    TRY(session_catch_signals(&signal_fd));
    return session_run(invocation, invocation->operands[0], request, signal_fd);
}

const struct verb verb_shell = {
    .name = "shell",
    .operands = "VM",
    .summary = "Open a terminal in a VM: bash if it has one, else sh",
    .examples = "cloche shell task\n"
                "cloche shell -u nobody -w /tmp task",
    .flags = {shell_flags, client_flags},
    .min_operands = 1,
    .max_operands = 1,
    .failure_code = EXIT_CLOCHE_FAILED,
    .run = shell,
};
