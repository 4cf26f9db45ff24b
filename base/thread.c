#include "base/thread.h"

#include <errno.h>
#include <limits.h>

#include "base/io.h"

struct error *thread_start(pthread_t *thread, void *(*run)(void *), void *argument)
{
    pthread_t unjoined;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, THREAD_STACK_BYTES);
    if (!thread)
        pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    int result = pthread_create(thread ? thread : &unjoined, &attributes, run, argument);
    pthread_attr_destroy(&attributes);
    return result ? error_host(result, "start a thread") : NULL;
}

bool condition_wait_until(pthread_cond_t *condition, pthread_mutex_t *mutex, uint64_t deadline_us)
{
    struct timespec end = {(time_t)(deadline_us / 1000000), (long)(deadline_us % 1000000) * 1000};
    return pthread_cond_clockwait(condition, mutex, CLOCK_MONOTONIC, &end) != ETIMEDOUT;
}

int poll_timeout_until(uint64_t deadline_us)
{
    if (!deadline_us)
        return -1;
    uint64_t now_us = monotonic_us();
    return now_us >= deadline_us ? 0 : (int)MIN((deadline_us - now_us + 999) / 1000, INT_MAX);
}
