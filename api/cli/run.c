#include "api/cli/forward.h"
#include "api/cli/guest_tree.h"
#include "api/cli/image_import.h"
#include "api/cli/private_daemon.h"
#include "api/cli/run_image.h"
#include "api/cli/session.h"
#include "api/cli/table.h"
#include "api/cli/verbs.h"
#include "api/cli/workdir.h"
#include "base/log.h"
#include "base/text.h"

static const struct flag run_flags[] = {
    {"detach", 'd', FLAG_SWITCH, NULL,
     "leave the VM and the command running, and print the VM's id"},
    {"publish", 'p', FLAG_LIST, "LOCAL:GUEST", "forward a port of 127.0.0.1 meanwhile; repeatable"},
    PRIVATE_DAEMON_FLAG,
    {"rm", 0, FLAG_SWITCH, NULL, "as without it: the VM is destroyed at the end"},
    {0},
};

static struct error *use_images_command(struct invocation *invocation, json_t *argv)
{
    const char *name = json_text_at(invocation->flags, "image");
    AUTO_JSON json_t *image = NULL;
    TRY(client_call(invocation->client, "GET", NULL, &image, "/v1/images/%s", name));
    const json_t *config = json_object_get(image, "config");
    json_array_extend(argv, json_object_get(config, "entrypoint"));
    json_array_extend(argv, json_object_get(config, "cmd"));
    return json_array_size(argv)
               ? NULL
               : error_input("usage", "the image \"%s\" has no ENTRYPOINT or CMD; give a command",
                             name);
}

static struct error *run_attached(struct invocation *invocation, const char *vm, json_t *command,
                                  int signal_fd)
{
    const json_t *ports = json_object_get(invocation->flags, "publish");
    if (ports)
        TRY(forward_start(client_get_config(invocation->client), vm, NULL, ports, stderr));
    return (json_text_at(invocation->flags, "workdir") ? workdir_run : session_run)(
        invocation, vm, command, signal_fd);
}

static struct error *run_detached(struct invocation *invocation, const json_t *vm, json_t *command)
{
    AUTO_JSON json_t *process = NULL;
    TRY(session_detach(invocation->client, json_text_at(vm, "id"), command, &process));
    if (json_true_at(invocation->flags, "json"))
        print_json(vm);
    else
        puts(json_text_at(vm, "id"));
    if (json_true_at(invocation->flags, "rm") && !json_object_get(invocation->flags, "ttl"))
        log_line("in spite of --rm, the VM stays until `cloche rm`; --ttl would limit its life");
    return NULL;
}

static struct error *run_in_new_vm(struct invocation *invocation, int signal_fd)
{
    AUTO_JSON json_t *request = json_object(), *vm = NULL, *command = NULL;
    bool detaches = json_true_at(invocation->flags, "detach");
    TRY(session_request(invocation, invocation->operands, &command));
    if (!invocation->operand_count)
        TRY(use_images_command(invocation, json_object_get(command, "argv")));
    TRY(create_request(invocation, request));
    if (!detaches)
        TRY(json_put(request, "ephemeral", json_true()));
    TRY(create_making_image(invocation->client, request, signal_fd, &vm));
    const char *id = json_text_at(vm, "id");
    struct error *error = detaches ? run_detached(invocation, vm, command)
                                   : run_attached(invocation, id, command, signal_fd);
    if (detaches && !error)
        return NULL;

    int interrupt_fd = client_set_interrupt(invocation->client, -1);
    AUTO(error_free)
    struct error *left = client_call(invocation->client, "DELETE", NULL, NULL, "/v1/vms/%s", id);
    client_set_interrupt(invocation->client, interrupt_fd);
    if (left && !error && !text_equal(left->code, "vm_not_found"))
        log_line("destroy the VM %s: %s", id, left->message);
    return error;
}

static struct error *run_command_or_image(struct invocation *invocation, int signal_fd)
{
    if (run_image_comes_first(invocation))
        TRY(run_image_take(invocation));
    struct error *error = run_in_new_vm(invocation, signal_fd);
    if (!error || !text_equal(error->code, "command_not_found"))
        return error;
    if (!run_image_is_second_choice(invocation))
        return run_image_advise(invocation, error);
    error_free(error);
    invocation->exit_code = 0;
    TRY(run_image_take(invocation));
    return run_in_new_vm(invocation, signal_fd);
}

static struct error *check_detach(const json_t *flags)
{
    if (json_object_get(flags, "publish"))
        return error_input("usage",
                           "-p lasts only while `cloche run` does; with -d, follow it "
                           "with `cloche forward VM LOCAL:GUEST` or `cloche share VM PORT`");
    if (json_object_get(flags, "workdir"))
        return error_input("usage", "with -d, copy a directory into the VM with `cloche cp`; for "
                                    "a working directory in the guest, use -w");
    return json_object_get(flags, "accel")
               ? error_input("usage",
                             "-d needs a daemon that stays: give --accel to `cloche serve`")
               : NULL;
}

static struct error *run(struct invocation *invocation)
{
    AUTO_CLOSE int signal_fd = -1;
    AUTO(private_daemon_stop) struct private_daemon *daemon = NULL;
    bool detaches = json_true_at(invocation->flags, "detach");
    if (!invocation->operand_count && !json_text_at(invocation->flags, "image"))
        return error_input("usage", "expected a command, or an --image that has its own");
    if (detaches)
        TRY(check_detach(invocation->flags));
    TRY(workdir_check(invocation->flags));
    TRY(session_catch_signals(&signal_fd));
    if (!detaches)
        TRY(private_daemon_start_if_needed(invocation, signal_fd, &daemon));
    return session_signal_to_exit_code(invocation, signal_fd,
                                       run_command_or_image(invocation, signal_fd));
}

const struct verb verb_run = {
    .name = "run",
    .operands = "[--] [COMMAND [ARGUMENT...]]",
    .summary = "Run a command in a new VM, and destroy the VM afterwards",
    .details = "It uses your daemon if one is running, and otherwise starts a private one.\n"
               "Without a command, it runs the image's own. Docker's order works too, as in\n"
               "`cloche run --rm debian echo hi`.",
    .examples = "cloche run -- uname -a\n"
                "cloche run --image debian -m 1g -- python3 -c 'print(6 * 7)'\n"
                "cloche run --image debian --workdir . --output ../result -- ./fix.sh\n"
                "cloche run -it -- sh",
    .flags = {command_flags, create_flags, policy_flags, rule_flags, workdir_flags, download_flags,
              run_flags, json_flags, client_flags},
    .max_operands = SIZE_MAX,
    .failure_code = EXIT_CLOCHE_FAILED,
    .run = run,
};
