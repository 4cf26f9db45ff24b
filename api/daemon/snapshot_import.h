/* Makes a snapshot of a parcel, whose every byte is distrusted. A failed import leaves nothing. */
#pragma once

#include "api/daemon/fleet.h"
#include "api/daemon/parcel.h"

/* Returns the new row. It is called `name`, or with NULL what it was called where it came from. */
MUST_CHECK struct error *snapshot_import(struct fleet *fleet, const struct token *token,
                                         parcel_input *input, void *context, const char *name,
                                         json_t **snapshot);
