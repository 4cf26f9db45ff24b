#include "api/common/names.h"

#include <ctype.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>

#include "api/common/limits.h"
#include "base/io.h"
#include "base/text.h"

enum {
    TIME_DIGITS = 11,
    RANDOM_DIGITS = ID_LENGTH - TIME_DIGITS,
};

static char *write_digits(char *text, uint64_t number, size_t count)
{
    for (size_t i = count; i-- > 0; number /= 32)
        text[i] = ID_DIGITS[number % 32];
    return text + count;
}

struct error *id_new(const char *prefix, struct id *id)
{
    uint32_t random;
    struct timespec now;
    TRY(random_bytes(&random, sizeof random));
    clock_gettime(CLOCK_REALTIME, &now);
    *id = id_from_text(prefix);
    uint64_t now_us = (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
    /* No two of a process have the same time, since the random part alone is short. */
    static _Atomic uint64_t last_us;
    for (uint64_t last = last_us;
         !atomic_compare_exchange_weak(&last_us, &last, now_us = MAX(now_us, last + 1));)
        continue;
    write_digits(write_digits(id->text + strlen(prefix), now_us, TIME_DIGITS), random,
                 RANDOM_DIGITS);
    return NULL;
}

void id_mark_with_host(struct id *id, const struct id *host)
{
    if (host->text[0])
        memcpy(id->text + strlen(id->text) - 2, host->text + strlen(host->text) - 2, 2);
}

struct id id_from_text(const char *text)
{
    struct id id = {0};
    snprintf(id.text, sizeof id.text, "%s", text ? text : "");
    return id;
}

const char *token_digits_of(const char *text)
{
    return text_after(text, TOKEN_PREFIX) ?: text_after(text, TOKEN_PREFIX_E2B);
}

static bool has_shape_of_id(const char *name, const char *prefix)
{
    const char *digits = text_after(name, prefix);
    return digits && strlen(digits) == ID_LENGTH && !digits[strspn(digits, ID_DIGITS)];
}

bool name_is_valid(const char *name)
{
    if (!isalnum((unsigned char)name[0]) || strlen(name) > LIMIT_NAME_BYTES)
        return false;
    for (const char *character = name; *character; character++)
        if (!isalnum((unsigned char)*character) && !strchr("_.-", *character))
            return false;
    return !has_shape_of_id(name, ID_PREFIX_VM) && !has_shape_of_id(name, ID_PREFIX_SNAPSHOT) &&
           !has_shape_of_id(name, ID_PREFIX_TOKEN);
}

struct error *image_name_check(const char *name)
{
    bool valid = isalnum((unsigned char)name[0]) && strlen(name) <= LIMIT_IMAGE_NAME_BYTES;
    for (const char *character = name; *character; character++)
        valid &= isalnum((unsigned char)*character) || strchr("_.-:/@", *character);
    if (valid)
        return NULL;
    return error_input("invalid_request",
                       "an image's name has 1 to %d letters, digits and \"_.-:/@\", and starts "
                       "with a letter or a digit",
                       LIMIT_IMAGE_NAME_BYTES);
}
