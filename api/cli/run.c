#include "api/cli/guest_tree.h"
#include "api/cli/locations.h"
#include "api/cli/private_daemon.h"
#include "api/cli/session.h"
#include "api/cli/verbs.h"
#include "api/cli/workdir.h"
#include "api/unix_socket.h"
#include "base/log.h"
#include "base/text.h"

static const struct flag run_flags[] = {
    {"accel", 0, FLAG_TEXT, "MODE", "start a private daemon with auto (default), kvm or emulated"},
    {"rm", 0, FLAG_SWITCH, NULL, "as without it: the VM is always destroyed"},
    {0},
};

/* A daemon that the user has named must work. The default socket is used if a daemon is there. */
static bool uses_running_daemon(const struct invocation *invocation)
{
    if (json_text_at(invocation->flags, "socket") || json_text_at(invocation->flags, "url") ||
        invocation->contact.token)
        return true;
    if (json_text_at(invocation->flags, "accel"))
        return false;
    if (variable_unless_empty("CLOCHE_SOCKET") || invocation->contact.url)
        return true;
    AUTO_CLOSE int fd = -1;
    error_free(unix_connect(invocation->contact.socket_path, 0, &fd));
    return fd >= 0;
}

static struct error *start_own_daemon(struct invocation *invocation, int signal_fd,
                                      struct private_daemon **daemon)
{
    const char *accelerator = json_text_at(invocation->flags, "accel");
    TRY(private_daemon_start(accelerator ? accelerator : "auto", daemon));
    client_free(TAKE(invocation->client));
    contact_release(&invocation->contact);
    invocation->contact = (struct contact){strdup(private_daemon_socket(*daemon))};
    TRY(invocation->contact.socket_path ? client_new(&invocation->contact, &invocation->client)
                                        : error_no_memory());

    /* Only here may a signal cut a create short: a shared daemon would be left with the VM. */
    client_set_interrupt(invocation->client, signal_fd);

    /* No second VM will come that a boot snapshot could serve. */
    return json_put(invocation->flags, "cold", json_true());
}

static struct error *run_in_new_vm(struct invocation *invocation, json_t *command, int signal_fd)
{
    AUTO_JSON json_t *request = json_object(), *vm = NULL;
    TRY(create_request(invocation, request));
    TRY(client_call(invocation->client, "POST", request, &vm, "/v1/vms"));
    const char *id = json_text_at(vm, "id");
    struct error *error = (json_text_at(invocation->flags, "workdir") ? workdir_run : session_run)(
        invocation, id, command, signal_fd);

    client_set_interrupt(invocation->client, -1);
    AUTO(error_free)
    struct error *left = client_call(invocation->client, "DELETE", NULL, NULL, "/v1/vms/%s", id);
    if (left && !error && !text_equal(left->code, "vm_not_found"))
        log_line("destroy the VM %s: %s", id, left->message);
    return error;
}

static struct error *run(struct invocation *invocation)
{
    AUTO_JSON json_t *command = NULL;
    AUTO_CLOSE int signal_fd = -1;
    AUTO(private_daemon_stop) struct private_daemon *daemon = NULL;
    TRY(session_request(invocation, invocation->operands, &command));
    TRY(workdir_check(invocation->flags));
    TRY(session_catch_signals(&signal_fd));
    if (!uses_running_daemon(invocation))
        TRY(start_own_daemon(invocation, signal_fd, &daemon));
    return session_absorb_signal(invocation, signal_fd,
                                 run_in_new_vm(invocation, command, signal_fd));
}

const struct verb verb_run = {
    .name = "run",
    .operands = "[--] COMMAND [ARGUMENT...]",
    .summary = "Run a command in a new VM, and destroy the VM afterwards",
    .details = "It uses your daemon if one is running, and otherwise starts one for the while.",
    .examples = "cloche run -- uname -a\n"
                "cloche run --image debian -m 1g -- python3 -c 'print(6 * 7)'\n"
                "cloche run --image debian --workdir . --output ../result -- ./fix.sh\n"
                "cloche run -it -- sh",
    .flags = {command_flags, create_flags, policy_flags, rule_flags, workdir_flags, download_flags,
              run_flags, json_flags, client_flags},
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .takes_command = true,
    .failure_code = EXIT_CLOCHE_FAILED,
    .run = run,
};
