/* Commands and options that people know from Docker, and what Cloche has in their place. */
#pragma once

#include "base/spelling.h"

#define HABIT_WORDS_MAX 2

struct command_habit {
    const char *typed;                      /* after "cloche": "images", or "system df" */
    const char *words[HABIT_WORDS_MAX + 1]; /* after "cloche": what does the same */
    const char *advice;                     /* in place of `words`, if nothing does the same */
};

/* The habit that `words` begin with, or NULL. `*count` is how many of them it takes. */
const struct command_habit *docker_command_habit(char *const *words, int *count);

/* Offers those that work and are one word, such as "pull". */
void docker_commands_offer(struct spelling *spelling);

/* What to use for "-p" or "--network" in the verb with this title, which lacks it. Or NULL. */
const char *docker_option_advice(const char *title, const char *option);
