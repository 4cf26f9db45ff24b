/*
 * The one error type. A function that can fail returns `struct error *`: NULL for success, else an
 * error that the caller owns and must return, log or free. Messages read as a sentence from the
 * outside in: `open kernel "x": no such file or directory`.
 */
#pragma once

#include "base/util.h"

enum error_kind {
    ERROR_HOST = 1,  /* the machine failed us: a system call, memory, space */
    ERROR_GUEST = 2, /* the guest, or something it can control, broke a protocol */
    ERROR_INPUT = 3, /* the request, or a file that it names, is at fault */
};

struct error {
    enum error_kind kind;
    int errnum;    /* the errno behind it, or 0 */
    char code[32]; /* a stable name for programs, such as "vm_not_found"; may be empty */
    char *message;
};

/* A host failure; a non-zero `errnum` adds its text to the message. None of these returns NULL. */
MUST_CHECK struct error *error_host(int errnum, const char *format, ...) PRINTF_LIKE(2)
    __attribute__((returns_nonnull));
MUST_CHECK struct error *error_guest(const char *format, ...) PRINTF_LIKE(1)
    __attribute__((returns_nonnull));
MUST_CHECK struct error *error_input(const char *code, const char *format, ...) PRINTF_LIKE(2)
    __attribute__((returns_nonnull));
MUST_CHECK struct error *error_new(enum error_kind kind, int errnum, const char *code,
                                   const char *format, ...) PRINTF_LIKE(4)
    __attribute__((returns_nonnull));
MUST_CHECK struct error *error_no_memory(void) __attribute__((returns_nonnull));

/* Puts "context: " before the message. Passes NULL through, so it can wrap any call. */
MUST_CHECK struct error *error_wrap(struct error *error, const char *format, ...) PRINTF_LIKE(2);

void error_free(struct error *error);
DEFINE_AUTO(struct error *, error_free)

/* Returns from the calling function if `call` fails. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        struct error *tried = (call);                                                              \
        if (tried)                                                                                 \
            return tried;                                                                          \
    } while (0)
