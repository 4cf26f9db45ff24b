#include "base/spelling.h"

#include <ctype.h>
#include <string.h>

#include "base/util.h"

#define WORD_BYTES 48 /* of a longer word, only the start is compared */
#define PREFIX_BYTES_MIN 3

struct letters {
    char text[WORD_BYTES];
    size_t count;
};

static struct letters letters_of(const char *word)
{
    struct letters letters = {0};
    for (; *word && letters.count < WORD_BYTES; word++)
        if (*word != '_' && *word != '-')
            letters.text[letters.count++] = (char)tolower((unsigned char)*word);
    return letters;
}

/* How many letters must be added, removed, replaced or swapped with their neighbour. */
static size_t edit_distance(const struct letters *from, const struct letters *to)
{
    size_t cost[WORD_BYTES + 1][WORD_BYTES + 1] = {0};
    for (size_t i = 0; i <= from->count; i++) {
        for (size_t j = 0; j <= to->count; j++) {
            cost[i][j] = i + j;
            if (!i || !j)
                continue;
            cost[i][j] = MIN(MIN(cost[i - 1][j], cost[i][j - 1]) + 1,
                             cost[i - 1][j - 1] + (from->text[i - 1] != to->text[j - 1]));
            if (i > 1 && j > 1 && from->text[i - 1] == to->text[j - 2] &&
                from->text[i - 2] == to->text[j - 1])
                cost[i][j] = MIN(cost[i][j], cost[i - 2][j - 2] + 1);
        }
    }
    return cost[from->count][to->count];
}

void spelling_offer(struct spelling *spelling, const char *word)
{
    struct letters typed = letters_of(spelling->typed), known = letters_of(word);
    size_t distance = edit_distance(&typed, &known), shorter = MIN(typed.count, known.count);
    /* Such as "timeout" for "timeout_ms". */
    bool begins_alike = shorter >= PREFIX_BYTES_MIN && memcmp(typed.text, known.text, shorter) == 0;
    bool is_close = distance <= MAX(typed.count, known.count) / 4 + (shorter == 3 && distance == 1);
    if ((begins_alike || is_close) && (!spelling->best || distance < spelling->distance))
        *spelling = (struct spelling){spelling->typed, word, distance};
}
