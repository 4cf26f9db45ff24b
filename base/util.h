/* Small macros, and scope-bound clean-up of descriptors and memory. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define MUST_CHECK __attribute__((warn_unused_result))
#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

#define KIB (UINT64_C(1) << 10)
#define MIB (UINT64_C(1) << 20)
#define GIB (UINT64_C(1) << 30)

static inline uint64_t align_up(uint64_t value, uint64_t alignment)
{
    return (value + alignment - 1) / alignment * alignment;
}

static inline uint64_t align_down(uint64_t value, uint64_t alignment)
{
    return value / alignment * alignment;
}

/* Whether [start, start + length) lies inside [0, limit), whatever the values. */
static inline bool range_fits(uint64_t start, uint64_t length, uint64_t limit)
{
    return start <= limit && length <= limit - start;
}

static inline bool is_all_zeros(const void *data, size_t size)
{
    const uint8_t *bytes = data;
    return size == 0 || (bytes[0] == 0 && memcmp(bytes, bytes + 1, size - 1) == 0);
}

/*
 * `DEFINE_AUTO(struct loop *, loop_free)` lets `AUTO(loop_free) struct loop *loop = NULL;` free
 * itself at the end of its scope. TAKE and TAKE_FD move a value out of such a variable.
 */
#define AUTO(destructor) __attribute__((cleanup(destructor##_at_scope_end)))
#define DEFINE_AUTO(type, destructor)                                                              \
    static inline __attribute__((unused)) void destructor##_at_scope_end(type *variable)           \
    {                                                                                              \
        if (*variable)                                                                             \
            destructor(*variable);                                                                 \
    }

#define TAKE(variable)                                                                             \
    ({                                                                                             \
        __auto_type taken = (variable);                                                            \
        (variable) = NULL;                                                                         \
        taken;                                                                                     \
    })

#define TAKE_FD(variable)                                                                          \
    ({                                                                                             \
        int taken = (variable);                                                                    \
        (variable) = -1;                                                                           \
        taken;                                                                                     \
    })

/* Closes `*fd` unless it is -1, and leaves it so. */
static inline void fd_close(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

static inline void free_at_scope_end(void *variable)
{
    free(*(void **)variable);
}

#define AUTO_CLOSE __attribute__((cleanup(fd_close)))
#define AUTO_FREE AUTO(free)
