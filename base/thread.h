/* Threads with small stacks, scope-bound locks, and waits on the monotonic clock. */
#pragma once

#include <pthread.h>

#include "base/error.h"

#define THREAD_STACK_BYTES (256 * KIB)

/* With `thread` NULL, nobody joins the new thread. */
MUST_CHECK struct error *thread_start(pthread_t *thread, void *(*run)(void *), void *argument);

static inline pthread_mutex_t *mutex_acquire(pthread_mutex_t *mutex)
{
    pthread_mutex_lock(mutex);
    return mutex;
}

DEFINE_AUTO(pthread_mutex_t *, pthread_mutex_unlock)

/* Holds `mutex` to the end of the scope. */
#define HOLD(mutex) HOLD_AT_LINE(mutex, __LINE__)
#define HOLD_AT_LINE(mutex, line) HOLD_NAMED(mutex, line)
#define HOLD_NAMED(mutex, line)                                                                    \
    AUTO(pthread_mutex_unlock)                                                                     \
    __attribute__((unused)) pthread_mutex_t *held_##line = mutex_acquire(mutex)

/* False once monotonic_us() has reached `deadline_us`. */
bool condition_wait_until(pthread_cond_t *condition, pthread_mutex_t *mutex, uint64_t deadline_us);

/* The timeout for a poll that ends at `deadline_us`, or never if that is 0. */
int poll_timeout_until(uint64_t deadline_us);

static inline int poll_timeout_sooner(int first_ms, int second_ms)
{
    return first_ms < 0 || second_ms < 0 ? MAX(first_ms, second_ms) : MIN(first_ms, second_ms);
}
