/* Threads that last as long as the process. */
#pragma once

#include <pthread.h>

#include "base/error.h"

MUST_CHECK struct error *thread_start(const char *name, void *(*function)(void *argument),
                                      void *argument, pthread_t *thread);
