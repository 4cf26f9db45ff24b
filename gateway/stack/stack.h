/*
 * The process that faces the guest. It turns frames into flows, asks the dialler for a socket for
 * each, and has libslirp speak TCP to the guest. It knows no policy, no name and no secret.
 *
 * libslirp wants to connect a socket of its own for each SYN. So the dialler's socket takes the
 * place of that one, and connect() must do nothing but fail with EINPROGRESS: seccomp sees to that.
 */
#pragma once

#include "base/error.h"

struct stack;

/* Both sockets stay the caller's, and are made non-blocking. */
MUST_CHECK struct error *stack_new(int link, int dialler, struct stack **stack);
void stack_free(struct stack *stack);
DEFINE_AUTO(struct stack *, stack_free)

/* Waits for work if `wait`, and does it. Fails once the link or the dialler is gone. */
MUST_CHECK struct error *stack_turn(struct stack *stack, bool wait);
