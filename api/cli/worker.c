#include "api/cli/worker.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>

#include "base/text.h"
#include "base/thread.h"

#define PIPE_BYTES (1 * MIB)

struct error *upload_from_fd(void *context, void *room, size_t size, size_t *count)
{
    ssize_t result = TEMP_FAILURE_RETRY(read(*(int *)context, room, size));
    if (result < 0)
        return error_host(errno, "read the input");
    *count = (size_t)result;
    return NULL;
}

static void *run(void *argument)
{
    struct worker *worker = argument;
    worker->error = worker->work(worker->context, worker->far_fd);
    char rest[4 * KIB];
    while (!worker->produces && !worker->error && read(worker->far_fd, rest, sizeof rest) > 0)
        continue;
    fd_close(&worker->far_fd);
    return NULL;
}

struct error *worker_start(struct worker *worker, struct transfer *transfer)
{
    int ends[2];
    signal(SIGPIPE, SIG_IGN);
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_host(errno, "make a pipe");
    fcntl(ends[0], F_SETPIPE_SZ, (int)PIPE_BYTES);
    worker->produces = text_equal(transfer->method, "PUT");
    worker->fd = ends[!worker->produces];
    worker->far_fd = ends[worker->produces];
    transfer->context = &worker->fd;
    if (worker->produces)
        transfer->upload = upload_from_fd;
    else
        transfer->download = client_write_to_fd;

    struct error *error = thread_start(&worker->thread, run, worker);
    if (error) {
        fd_close(&worker->fd);
        fd_close(&worker->far_fd);
    }
    return error;
}

struct error *worker_finish(struct worker *worker, struct error *outcome)
{
    fd_close(&worker->fd);
    pthread_join(worker->thread, NULL);

    /* A writer that fails makes the reader fail too. A reader that fails gives the writer EPIPE. */
    AUTO(error_free) struct error *writers = worker->produces ? worker->error : outcome;
    AUTO(error_free) struct error *readers = worker->produces ? outcome : worker->error;
    return writers && (writers->errnum != EPIPE || !readers) ? TAKE(writers) : TAKE(readers);
}
