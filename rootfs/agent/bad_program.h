/* Why a program that is there cannot run, where the kernel's errno would mislead. */
#pragma once

#include "base/error.h"

/* The start of a program's file, as much as the kernel reads of it. */
struct program_start {
    char text[257];
    bool is_read;
};

/* It makes only system calls, so a child that shares the agent's memory can use it. */
void program_start_read(const char *path, struct program_start *start);

/*
 * Whether the script would make `env` look for an interpreter with a carriage return in its name.
 * The kernel runs such a script, and `env` then says that there is no such file.
 */
bool program_start_misleads_env(const struct program_start *start);

/*
 * If these arguments make a shell start with a script that has CRLF endings, says so on standard
 * error. The shell itself will only say "not found". It too makes only system calls.
 */
void shell_script_warn_of_crlf(const char *const *arguments);

/* For an execve that has failed with `errnum`. NULL if the file's start does not explain that. */
MUST_CHECK struct error *program_start_explain(const struct program_start *start, const char *name,
                                               int errnum);
