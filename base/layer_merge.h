/* Makes one layer of several. */
#pragma once

#include "base/layer.h"

/*
 * Writes to the empty file `out` a sealed layer that can stand for the sealed layers `fds`, a
 * parent and its descendants in order: it has the parent of their line, and the last one's id and
 * state. Its data is packed, so the same layers always give the same bytes. They are verified
 * first, lest damage get a new checksum. Does not sync.
 */
MUST_CHECK struct error *layer_merge(const int *fds, size_t depth, int out, uint64_t *stored_bytes);

/* How many bytes of data the result would hold. Reads only the indexes. */
MUST_CHECK struct error *layer_merged_data_bytes(const int *fds, size_t depth, uint64_t *bytes);
