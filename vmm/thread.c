#include "vmm/thread.h"

#define STACK_BYTES (256 * KIB)

struct error *thread_start(const char *name, void *(*function)(void *argument), void *argument,
                           pthread_t *thread)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    int result = pthread_create(thread, &attributes, function, argument);
    pthread_attr_destroy(&attributes);
    return result ? error_host(result, "start the %s thread", name) : NULL;
}
