#include <stdio.h>

#include "api/cli/describe.h"
#include "api/cli/dispatch.h"
#include "api/cli/docker_habits.h"
#include "api/cli/verbs.h"
#include "base/log.h"
#include "base/text.h"

static const struct verb verb_doctor = {
    .name = "doctor",
    .summary = "Check this machine, and say how to fix each problem",
    .main = cli_doctor,
};

static const struct verb *const verbs[] = {
    &verb_run,     &verb_serve,   &verb_create,    &verb_ps,     &verb_inspect,
    &verb_update,  &verb_exec,    &verb_shell,     &verb_cp,     &verb_logs,
    &verb_forward, &verb_share,   &verb_ssh_key,   &verb_pause,  &verb_resume,
    &verb_suspend, &verb_stop,    &verb_start,     &verb_reboot, &verb_kill,
    &verb_reset,   &verb_fork,    &verb_rm,        &verb_commit, &verb_build,
    &verb_compose, &verb_image,   &verb_snapshot,  &verb_volume, &verb_df,
    &verb_prune,   &verb_network, &verb_secret,    &verb_token,  &verb_approvals,
    &verb_audit,   &verb_events,  &verb_inventory, &verb_top,    &verb_mcp,
    &verb_front,   &verb_hosts,   &verb_move,      &verb_drain,  &verb_console,
    &verb_doctor,  NULL,
};

static const struct verb cloche = {
    .summary = "Run commands in microVMs that can be snapshotted and restored",
    .examples = "cloche run -- uname -a\n"
                "cloche serve &\n"
                "cloche create --name task && cloche shell task",
    .verbs = verbs,
};

/* Runs the command with Cloche's words in the place of the first `typed_count`. */
static int follow_habit(const struct command_habit *habit, int typed_count, int argc, char **argv)
{
    if (habit->advice) {
        log_line("there is no `cloche %s`: %s", habit->typed, habit->advice);
        return 2;
    }
    AUTO_FREE char **words = calloc((size_t)argc + HABIT_WORDS_MAX + 1, sizeof *words);
    if (!words)
        return EXIT_FAILURE;
    int count = 0;
    words[count++] = argv[0];
    for (const char *const *word = habit->words; *word; word++)
        words[count++] = (char *)*word;
    for (int i = 1 + typed_count; i < argc; i++)
        words[count++] = argv[i];
    return verb_main(&cloche, "cloche", count, words);
}

int main(int argc, char **argv)
{
    log_set_name("cloche");
    if (argc == 2 && (text_equal(argv[1], "--version") || text_equal(argv[1], "version") ||
                      text_equal(argv[1], "-v"))) {
        puts("cloche " CLOCHE_VERSION);
        return 0;
    }
    if (argc == 2 && text_equal(argv[1], "--describe"))
        return describe_main(&cloche);
    /* `help image pull` is `image pull --help`. No word may remain that would be run as a command.
     */
    if (argc > 2 && text_equal(argv[1], "help")) {
        argc = MIN(argc, text_equal(argv[2], "run") ? 3 : 4);
        argv[argc] = NULL;
        memmove(argv + 1, argv + 2, (size_t)(argc - 2) * sizeof *argv);
        argv[argc - 1] = "--help";
    }
    int typed_count = 0;
    const struct command_habit *habit =
        argc > 1 ? docker_command_habit(argv + 1, &typed_count) : NULL;
    /* Docker's `container stop` is its `stop`. */
    if (!habit && argc > 1 && (text_equal(argv[1], "container") || text_equal(argv[1], "vm"))) {
        argv[1] = argv[0];
        argv++;
        habit = --argc > 1 ? docker_command_habit(argv + 1, &typed_count) : NULL;
    }
    return habit ? follow_habit(habit, typed_count, argc, argv)
                 : verb_main(&cloche, "cloche", argc, argv);
}
