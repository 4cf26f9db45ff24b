/* What a process gives up before it touches anything that a guest controls. */
#pragma once

#include "base/error.h"

/*
 * Drops every capability, from the bounding set too where the process may, and forbids gaining
 * privileges by exec. Capabilities belong to threads: call this before starting any.
 */
MUST_CHECK struct error *confine_drop_privileges(void);
