/*
 * The HTTP connections that wait for their clients' next request. Past a limit, the one that has
 * waited longest is hung up on, so that idle clients cannot take every thread or descriptor.
 */
#pragma once

#include <pthread.h>
#include <sys/queue.h>

#include "base/util.h"

struct idler {
    TAILQ_ENTRY(idler) link;
    int fd;
    bool listed;
};

struct idlers {
    pthread_mutex_t lock;
    TAILQ_HEAD(, idler) list; /* the longest wait first */
    size_t count, limit;
};

/* LIMIT_IDLE_CONNECTIONS, or fewer if descriptors are scarce. */
size_t idlers_limit(void);

void idlers_init(struct idlers *idlers, size_t limit);

/* Either may be repeated. Remove a connection before its descriptor is closed. */
void idlers_add(struct idlers *idlers, struct idler *idler);
void idlers_remove(struct idlers *idlers, struct idler *idler);
