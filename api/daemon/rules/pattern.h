/* Patterns, in which '*' stands for any text and '?' for any one character. */
#pragma once

#include "base/util.h"

/* Takes a step from `*budget` for each comparison. Once that is 0, the answer means nothing. */
bool pattern_matches(const char *pattern, const char *text, uint64_t *budget);

/* Whether it matches some of the texts that start with `prefix`, and whether all of them. */
bool pattern_matches_some(const char *pattern, const char *prefix);
bool pattern_matches_all(const char *pattern, const char *prefix, uint64_t *budget);
