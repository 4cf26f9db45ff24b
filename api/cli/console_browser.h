/* Opens a link that holds a credential in the user's browser. */
#pragma once

#include "base/error.h"

/* With $BROWSER, or else with xdg-open if there is a display. Does nothing without either. */
MUST_CHECK struct error *console_browser_open(const char *link);
