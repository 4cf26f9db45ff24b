/*
 * Docker's `run IMAGE COMMAND`, beside Cloche's `run COMMAND`. A word that could be either, such as
 * "httpd", is a command wherever that would work, and always after "--".
 */
#pragma once

#include "api/cli/verb.h"

/* Whether the first operand has a tag, or is an image and comes with -d or -p. */
bool run_image_comes_first(const struct invocation *invocation);

/* Once no such command was found: whether it is an image, and comes with Docker's --rm. */
bool run_image_is_second_choice(const struct invocation *invocation);

/* Turns the first operand into --image. */
MUST_CHECK struct error *run_image_take(struct invocation *invocation);

/* Takes the error that no such command was found, and adds the line that may have been meant. */
MUST_CHECK struct error *run_image_advise(const struct invocation *invocation, struct error *error);
