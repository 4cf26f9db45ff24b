#include "rootfs/agent/bad_program.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/text.h"

#define CRLF_EXPLANATION                                                                           \
    "the script has Windows line endings (CRLF), which spoil its \"#!\" line; convert it with "    \
    "`sed -i 's/\\r$//'`"

/* Without the C library's open and read, which would touch the state of the agent's thread. */
void program_start_read(const char *path, struct program_start *start)
{
    struct stat status;
    if (stat(path, &status) < 0 || !S_ISREG(status.st_mode) || access(path, X_OK) < 0)
        return;
    long fd = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return;
    long size = syscall(SYS_read, fd, start->text, sizeof start->text - 1);
    syscall(SYS_close, fd);
    start->text[MAX(size, 0)] = '\0';
    start->is_read = size >= 0;
}

static const char *interpreter_of(const struct program_start *start)
{
    const char *line = text_after(start->text, "#!");
    return line ? line + strspn(line, " \t") : NULL;
}

bool program_start_misleads_env(const struct program_start *start)
{
    const char *program = text_after(interpreter_of(start) ?: "", "/usr/bin/env ");
    return program && program[strcspn(program, " \t\r\n")] == '\r';
}

static bool has_crlf_line(const struct program_start *start)
{
    const char *interpreter = interpreter_of(start) ?: "";
    return interpreter[strcspn(interpreter, " \t\r\n")] == '\r' ||
           program_start_misleads_env(start);
}

void shell_script_warn_of_crlf(const char *const *arguments)
{
    const char *shell = strrchr(arguments[0], '/') ? strrchr(arguments[0], '/') + 1 : arguments[0];
    if (!(text_equal(shell, "sh") || text_equal(shell, "bash")) || !arguments[1] ||
        !text_equal(arguments[1], "-c") || !arguments[2])
        return;
    char path[256];
    struct program_start start = {0};
    size_t length = strcspn(arguments[2], " \t\n;&|");
    /* With a redirection, the script may not want to hear of errors. */
    if (length >= sizeof path || !memchr(arguments[2], '/', length) || strchr(arguments[2], '>'))
        return;
    *(char *)mempcpy(path, arguments[2], length) = '\0';
    program_start_read(path, &start);
    static const char before[] = "cloche: ", after[] = ": " CRLF_EXPLANATION "\n";
    struct iovec line[] = {
        {(char *)before, sizeof before - 1}, {path, length}, {(char *)after, sizeof after - 1}};
    if (has_crlf_line(&start))
        syscall(SYS_writev, STDERR_FILENO, line, ARRAY_SIZE(line));
}

struct error *program_start_explain(const struct program_start *start, const char *name, int errnum)
{
    const char *interpreter = interpreter_of(start);
    if (!start->is_read)
        return NULL;
    if (errnum == ENOEXEC && text_after(start->text, BYTE_ORDER_MARK "#!"))
        return error_input("cannot_start",
                           "start \"%s\": it has a byte order mark before its \"#!\"; save it as "
                           "UTF-8 without one",
                           name);
    if (errnum == ENOEXEC)
        return error_input(
            "cannot_start", "start \"%s\": %s", name,
            text_after(start->text, "\177ELF")
                ? "it is a program for another kind of processor, or damaged"
                : "it has no first line such as \"#!/bin/sh\" that says what runs it");
    if (errnum != ENOENT)
        return NULL;
    if (!interpreter)
        return error_input("command_not_found",
                           "run \"%s\": the file is there, but its dynamic loader is not; it may "
                           "be built for another C library than this image's",
                           name);
    if (has_crlf_line(start))
        return error_input("command_not_found", "run \"%s\": " CRLF_EXPLANATION, name);
    int length = (int)strcspn(interpreter, " \t\n");
    return error_input("command_not_found",
                       "run \"%s\": the script is there, but its interpreter \"%.*s\" is not", name,
                       length, interpreter);
}
