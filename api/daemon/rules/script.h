/*
 * A command, taken apart into the steps that rules judge: each simple command with its quotes
 * removed, each assignment as "NAME=value", and each redirection as "> path" or "< path".
 */
#pragma once

#include "base/buffer.h"

#define SCRIPT_STEPS_MAX 65536
#define SCRIPT_DEPTH_MAX 16
#define STEP_STARTS_MAX 8

struct step {
    uint32_t text; /* an offset in the script's texts; one space separates its words */

    /* Where in that text the name of a program may begin: past "sudo", say, or "/usr/bin/". */
    uint32_t starts[STEP_STARTS_MAX];
    uint32_t start_count;

    bool disguised; /* its program or its path may not be what it looks like */

    /* What sets it apart from a program's bare name: '/', '=', '<' or '>'; or else NUL. */
    char sign;
};

/* All zeros is an empty script. */
struct script {
    struct buffer steps, texts;
    bool opaque;      /* a shell may do more with it than its steps say */
    bool too_complex; /* some of it is missing, for a limit or for lack of memory */
};

/* As /bin/sh would read it (POSIX.1-2017, Shell Command Language). */
void script_add_text(struct script *script, const char *text);

/* A program and its arguments, each with its NUL. */
void script_add_words(struct script *script, struct span words);

void script_add_variable(struct script *script, const char *name, const char *value);

void script_release(struct script *script);
#define AUTO_SCRIPT __attribute__((cleanup(script_release)))

static inline size_t script_length(const struct script *script)
{
    return script->steps.size / sizeof(struct step);
}

static inline const struct step *script_step(const struct script *script, size_t index)
{
    return (const struct step *)script->steps.data + index;
}

static inline const char *script_text(const struct script *script, const struct step *step)
{
    return (const char *)script->texts.data + step->text;
}
