/* What every fuzz target shares: its entry points, the reading of its input, and its checks. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Each target defines these. A run may leave no memory and no descriptor behind. */
void fuzz_set_up(void);
void fuzz_run(struct span input);
void fuzz_make_seeds(void);

/* For fuzz_make_seeds. Noise suits a target that reads any bytes as a series of choices. */
void fuzz_seed(struct span bytes);
void fuzz_seed_noise(size_t count, size_t size);

/* These consume the start of `*input`. An input that has run out gives zeros. */
uint64_t take_number(struct span *input, size_t bytes);
uint8_t take_byte(struct span *input);

/* Less than `limit`. */
size_t take_below(struct span *input, size_t limit);

/* True for about one input in `odds`, and never for zeros. */
bool take_chance(struct span *input, unsigned odds);

/* At most `limit`, with every order of magnitude as likely as any other. */
size_t take_size(struct span *input, size_t limit);

/* Any number, but mostly one close to `usual` or to a power of two. */
uint64_t take_wild(struct span *input, uint64_t usual);

struct span take_span(struct span *input, size_t limit);

/* Overwrites a few of the bytes. */
void take_damage(struct span *input, uint8_t *data, size_t size);

#define TAKE_ONE_OF(input, array) ((array)[take_below(input, ARRAY_SIZE(array))])

_Noreturn void fuzz_fail(const char *file, int line, const char *what);

#define CHECK(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))
#define CHECK_OK(call) fuzz_check_ok(__FILE__, __LINE__, call)

static inline void fuzz_check_ok(const char *file, int line, const struct error *error)
{
    if (error)
        fuzz_fail(file, line, error->message);
}

/* Whether `call` succeeds. Its error, if it has one, must be of that kind. */
#define SUCCEEDS(call, kind) fuzz_succeeds(__FILE__, __LINE__, call, kind)

static inline bool fuzz_succeeds(const char *file, int line, struct error *error,
                                 enum error_kind kind)
{
    if (!error)
        return true;
    if (error->kind != kind)
        fuzz_fail(file, line, error->message);
    error_free(error);
    return false;
}

#define PATTERN_BYTES (256 * KIB)

/* PATTERN_BYTES of an endless stream of noise, from `position` on. */
const uint8_t *fuzz_pattern(uint64_t position);

/* A descriptor of a new, nameless file that holds `bytes`. */
int fuzz_file(struct span bytes);

/* An empty directory, removed when the program ends. For fuzz_set_up, once. */
const char *fuzz_scratch(void);

static inline struct span span_of_text(const char *text)
{
    return (struct span){(const uint8_t *)text, strlen(text)};
}
