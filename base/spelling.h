/* Finds the known word that a mistyped one was meant to be. */
#pragma once

#include <stddef.h>

struct spelling {
    const char *typed;
    const char *best; /* borrowed from an offer; NULL while none was close */
    size_t distance;
};

/* Of equally close words, the first that was offered stays. Case, '_' and '-' do not count. */
void spelling_offer(struct spelling *spelling, const char *word);
