/* Counts, times and sizes as people type them. Each returns false if the text is none. */
#pragma once

#include "base/util.h"

/* "8" or "8.0". */
bool quantity_count(const char *text, int64_t *count);

/* "90", "0.5", "10m", "1h30m" or "2 days". A bare number is seconds. It is rounded up. */
bool quantity_milliseconds(const char *text, int64_t *milliseconds);

/*
 * "512m", "1.5g", "1GB" or "1 GiB", as a number of `unit` bytes, rounded up. A bare number is in
 * that unit. As with Docker, k, m, g and t are powers of 1024 however they are spelled.
 */
bool quantity_size(const char *text, uint64_t unit, int64_t *size);
