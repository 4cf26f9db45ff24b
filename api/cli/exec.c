#include <stdio.h>

#include "api/cli/session.h"
#include "api/cli/table.h"
#include "api/cli/verbs.h"
#include "base/text.h"

static const struct flag exec_flags[] = {
    {"env", 'e', FLAG_ENV, "KEY[=VALUE]", "set a variable, or pass yours on; repeatable"},
    ENV_FILE_FLAG,
    {"detach", 'd', FLAG_SWITCH, NULL, "leave it in the background, and print its id"},
    {"shell", 0, FLAG_TEXT, "ID", "run the words as a script in that shell; see `cloche shell -d`"},
    {0},
};

static struct error *detach(struct invocation *invocation, const char *vm, json_t *request)
{
    AUTO_JSON json_t *process = NULL;
    TRY(session_detach(invocation->client, vm, request, &process));
    if (json_true_at(invocation->flags, "json"))
        print_json(process);
    else
        puts(json_text_at(process, "id"));
    return NULL;
}

/* As ssh does, it joins the words and leaves them to the shell. */
static struct error *address_shell(const char *id, char **words, json_t *request)
{
    AUTO_BUFFER struct buffer script = {0};
    for (char **word = words; *word; word++) {
        buffer_append_text(&script, word == words ? "" : " ");
        buffer_append_text(&script, *word);
    }
    json_object_del(request, "argv");
    TRY(json_put(request, "shell", json_from_text(id)));
    return json_put(request, "cmd",
                    script.failed ? NULL : json_from_bytes(buffer_span(&script), ENCODING_UTF8));
}

static struct error *exec(struct invocation *invocation)
{
    const char *vm = invocation->operands[0];
    char **words = invocation->operands + 1;
    if (text_equal(words[0], "--") && words[1]) /* after an earlier one, before VM */
        words++;
    AUTO_JSON json_t *request = NULL;
    AUTO_CLOSE int signal_fd = -1;
    TRY(session_request(invocation, words, &request));
    if (json_text_at(invocation->flags, "shell"))
        TRY(address_shell(json_text_at(invocation->flags, "shell"), words, request));
    if (json_true_at(invocation->flags, "detach"))
        return detach(invocation, vm, request);
    TRY(session_catch_signals(&signal_fd));
    return session_run(invocation, vm, request, signal_fd);
}

const struct verb verb_exec = {
    .name = "exec",
    .operands = "VM [--] COMMAND [ARGUMENT...]",
    .summary = "Run a command in a VM, and pass on its output and exit code",
    .examples = "cloche exec task uname -a\n"
                "cloche exec -i -w /work task patch -p1 < fix.diff\n"
                "cloche exec -d task httpd -f -p 80",
    .flags = {command_flags, exec_flags, json_flags, client_flags},
    .min_operands = 2,
    .max_operands = SIZE_MAX,
    .failure_code = EXIT_CLOCHE_FAILED,
    .run = exec,
};
