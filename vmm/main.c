/* cloche-vm: one machine. It opens nothing itself; the daemon hands it every descriptor. */
#include <errno.h>
#include <signal.h>
#include <sys/socket.h>

#include "base/confine.h"
#include "base/log.h"
#include "vmm/control.h"
#include "vmm/server.h"

static struct error *run(void)
{
    /* Listening once more makes this process the peer that a later daemon learns of. */
    if (listen(CONTROL_LISTENER_FD, 1) < 0)
        return error_host(errno,
                          "this program is for `cloche serve` to start: listen on descriptor %d",
                          CONTROL_LISTENER_FD);
    /* A closed log or a file size limit is an error for one call to report. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);

    TRY(confine_drop_privileges());
    return server_run(CONTROL_LISTENER_FD);
}

int main(void)
{
    log_set_name("cloche-vm");
    struct error *error = run();
    int status = error ? EXIT_FAILURE : EXIT_SUCCESS;
    log_error(error);
    /* Other threads may be running still, so no exit handlers. */
    _exit(status);
}
