#include "base/confine.h"

#include <cap-ng.h>
#include <errno.h>
#include <sys/prctl.h>

struct error *confine_drop_privileges(void)
{
    if (capng_get_caps_process() < 0)
        return error_host(errno, "read the capabilities");
    bool may_change_bounds = capng_have_capability(CAPNG_EFFECTIVE, CAP_SETPCAP);

    capng_clear(CAPNG_SELECT_ALL);
    if (capng_apply(may_change_bounds ? CAPNG_SELECT_ALL : CAPNG_SELECT_CAPS) < 0)
        return error_host(errno, "drop the capabilities");
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return error_host(errno, "forbid new privileges");
    return NULL;
}
