#include "api/daemon/rules/script.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/text.h"
#include "tests/unit/scratch.h"

/* Each step with a newline after it. */
static char *steps_of(const struct script *script)
{
    struct buffer all = {0};
    for (size_t i = 0; i < script_length(script); i++) {
        buffer_append_text(&all, script_text(script, script_step(script, i)));
        buffer_append_text(&all, "\n");
    }
    buffer_append(&all, "", 1);
    return (char *)all.data;
}

static void assert_steps(const char *text, bool opaque, const char *expected)
{
    AUTO_SCRIPT struct script script = {0};
    script_add_text(&script, text);
    AUTO_FREE char *steps = steps_of(&script);
    ck_assert_str_eq(steps, expected);
    ck_assert_msg(script.opaque == opaque && !script.too_complex, "%s", text);
}

/* The only programs that the shell finds. Each notes its words, and "no" fails. */
static void make_programs(void)
{
    static const char *const paths[] = {"bin/a", "bin/b", "bin/no", "bin/if", "bin/10", "bin/A=1"};
    enter_scratch();
    for (size_t i = 0; i < ARRAY_SIZE(paths); i++) {
        put_file(paths[i], "#!/bin/sh\nname=${0##*/}\nset -- \"$name\" \"$@\"\n"
                           "printf '%s\\n' \"$*\" >>ran\n[ \"$name\" != no ]\n");
        ck_assert_int_eq(chmod(paths[i], 0700), 0);
    }
}

/* Returns once all that it started has closed the pipe. bash takes its name to mean POSIX. */
static char *run(const char *shell, const char *text)
{
    int ends[2];
    put_file("ran", "");
    ck_assert_int_eq(pipe(ends), 0);
    pid_t child = fork();
    if (!child) {
        execle(shell, "sh", "-c", text, NULL, (const char *[]){"PATH=bin", NULL});
        _exit(1);
    }
    close(ends[1]);
    ck_assert_int_eq(read(ends[0], &(char){0}, 1), 0);
    close(ends[0]);
    ck_assert_int_eq(waitpid(child, NULL, 0), child);
    char ran[512] = "";
    AUTO_CLOSE int fd = open("ran", O_RDONLY | O_CLOEXEC);
    ck_assert_int_ge(read(fd, ran, sizeof ran - 1), 0);
    return strdup(ran);
}

static const char *const shells[] = {"/bin/sh", "/bin/bash"};

TEST(the_steps_of_a_script_that_is_understood_are_what_the_shell_runs)
{
    static const char *const texts[] = {
        "a;b",
        " a\t1  2 \n\n b ",
        "a&&no||b",
        "a &&\\\n b",
        "a &&\n b",
        "a x|a x",
        "a x&a x",
        "a '; b' \"&& b\" \\; b",
        "a \\\\; b",
        "a '\\'; b",
        "a \"\\\"; b\"",
        "a \"\\\\\"; b",
        "a \"\\x\" \\x",
        "a \"'\"; b \"'\"",
        "a '\"'; b '\"'",
        "a \\'; b \\'",
        "a '$(b)' '`b`' \"\\$(b)\" \"\\`b\\`\"",
        "a '' \"\" x''y",
        "'a' x; \"b\"; \\a",
        "a 'x\nb'",
        "a \\\n b",
        "a \"x\\\ny\"",
        "a 'x\\\ny'",
        "a # ; b",
        "a x#; b",
        "a ''#; b",
        "a \\#; b",
        "a;#'\nb #'",
        "a # \\\nb",
        "a \\\n#; b",
        "a \r; b\r\n a",
        "a $ \"$\" x$",
        "a 2>&1 1; b >&2 2",
        "a 2 >/dev/null; b '2'>/dev/null; a x2>/dev/null",
        "a 2>&- x",
        ">/dev/null a x; </dev/null b",
        "a >'/dev/null';b",
        "a &&>/dev/null b",
        "! no && { a; b; }",
        "if a; then b; fi",
        "until a; do\n\n # nothing\n! </dev/null; done",
        "a if then { } !",
        "a A=1",
    };
    make_programs();
    put_file("bin/b\r", "#!/bin/sh\nprintf 'b\\r\\n' >>ran\n");
    ck_assert_int_eq(chmod("bin/b\r", 0700), 0);
    for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
        for (size_t j = 0; j < ARRAY_SIZE(shells); j++) {
            AUTO_FREE char *ran = run(shells[j], texts[i]);
            ck_assert_msg(*ran, "%s ran nothing of %s", shells[j], texts[i]);
            assert_steps(texts[i], false, ran);
        }
    }
}

TEST(a_script_that_some_shell_runs_otherwise_than_its_steps_say_is_opaque)
{
    static const char *const texts[] = {
        "'if' a",          "\\if a",
        ">/dev/null if a", "'A=1' a",
        "A\\=1 a",         "a &>/dev/null b",
        "10>/dev/null a",  "a &\\\n>/dev/null b",
        "a 2>&-1",         "a 2\\\n>/dev/null",
        "a $'\\x41'",      "a {x}>/dev/null",
        "a $[1+1]",        "a ${x:-'}'}",
        "a $(b)",          "a `b`",
    };
    make_programs();
    for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
        AUTO_SCRIPT struct script script = {0};
        script_add_text(&script, texts[i]);
        AUTO_FREE char *steps = steps_of(&script), *first = run(shells[0], texts[i]),
                       *second = run(shells[1], texts[i]);
        ck_assert_msg(!text_equal(steps, first) || !text_equal(steps, second), "%s", texts[i]);
        ck_assert_msg(script.opaque, "%s", texts[i]);
    }
}

TEST(assignments_and_redirections_are_steps_of_their_own)
{
    assert_steps("A=1 B='x y' a C=2", false, "A=1\nB=x y\na C=2\n");
    assert_steps("a >out 2>>'e r' <in <>both >|over", false,
                 "> out\n> e r\n< in\n> both\n> over\na\n");
    assert_steps("a \"$HOME\" ${B} $?", false, "a $HOME ${B} $?\n");
}

TEST(commands_are_found_within_what_is_not_understood)
{
    assert_steps("a $(b `c`) d", true, "c\nb \na  d\n");
    assert_steps("(a; (b)); c", true, "a\nb\nc\n");
    assert_steps("a <<-E; b\n c\n\tE\nd", true, "a\nb\nc\nd\n");
    assert_steps("a 'open", true, "a open\n");
    assert_steps("a >&file", true, "> file\na\n");
    assert_steps("sudo sh -ec 'a; b'", false, "sudo sh -ec a; b\na\nb\n");
    assert_steps("eval 'a;' b", false, "eval a; b\na\nb\n");
}

static bool is_too_complex(const char *head, size_t heads, const char *middle, const char *tail,
                           size_t tails)
{
    AUTO_BUFFER struct buffer text = {0};
    AUTO_SCRIPT struct script script = {0};
    while (heads--)
        buffer_append_text(&text, head);
    buffer_append_text(&text, middle);
    while (tails--)
        buffer_append_text(&text, tail);
    buffer_append(&text, "", 1);
    script_add_text(&script, (const char *)text.data);
    return script.too_complex;
}

TEST(depth_and_steps_have_their_limits)
{
    ck_assert(!is_too_complex("$(", SCRIPT_DEPTH_MAX, "a", ")", SCRIPT_DEPTH_MAX));
    ck_assert(is_too_complex("$(", SCRIPT_DEPTH_MAX + 1, "a", ")", SCRIPT_DEPTH_MAX + 1));
    ck_assert(is_too_complex("eval ", 1000, "a", "", 0));
    ck_assert(!is_too_complex("a;", SCRIPT_STEPS_MAX, "", "", 0));
    ck_assert(is_too_complex("a;", SCRIPT_STEPS_MAX + 1, "", "", 0));
}

/* Work in the square of their length would take minutes. */
TEST(a_long_word_is_not_read_again_for_each_word_or_line_after_it)
{
    ck_assert(!is_too_complex("/", 2 * MIB, "env", " -", 1 * MIB));
    AUTO_FREE char *document = text_format("a <<%0*d", (int)(2 * MIB), 0);
    ck_assert(!is_too_complex("", 0, document, "\n", 2 * MIB));
}
