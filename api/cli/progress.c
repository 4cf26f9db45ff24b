#include "api/cli/progress.h"

#include <poll.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/stat.h>

#include "api/cli/table.h"
#include "base/io.h"
#include "base/thread.h"

#define REDRAW_MS 200
#define CLEAR_LINE "\r\033[K"

static void draw(const struct progress_line *line, uint64_t elapsed_us)
{
    uint64_t bytes = line->bytes;
    unsigned long long elapsed_s = elapsed_us / 1000000;
    char done[CELL_BYTES], total[CELL_BYTES];
    format_bytes(done, (double)bytes);
    format_bytes(total, (double)line->total_bytes);
    if (line->has_sent_all && line->waiting)
        fprintf(stderr, CLEAR_LINE "%s (%s sent), %llu s", line->waiting, done, elapsed_s);
    else if (line->total_bytes)
        fprintf(stderr, CLEAR_LINE "%s: %s of %s (%d%%), %llu s", line->activity, done, total,
                (int)(100.0 * (double)MIN(bytes, line->total_bytes) / (double)line->total_bytes),
                elapsed_s);
    else
        fprintf(stderr, CLEAR_LINE "%s: %s, %llu s", line->activity, done, elapsed_s);
}

/* A thread draws, so that the time goes on while the daemon is silent. */
static void *keep_drawing(void *argument)
{
    const struct progress_line *line = argument;
    uint64_t start_us = monotonic_us();
    do
        draw(line, monotonic_us() - start_us);
    while (poll(&(struct pollfd){line->stop_fd, POLLIN, 0}, 1, REDRAW_MS) <= 0);
    fputs(CLEAR_LINE, stderr);
    return NULL;
}

static struct error *count_upload(void *context, void *room, size_t size, size_t *count)
{
    struct progress_line *line = context;
    TRY(line->watched.upload(line->watched.upload_context, room, size, count));
    line->bytes += *count;
    line->has_sent_all = !*count;
    return NULL;
}

static struct error *count_download(void *context, struct span piece)
{
    struct progress_line *line = context;
    line->bytes += piece.size;
    return line->watched.download(line->watched.download_context, piece);
}

void progress_start(struct progress_line *line, const json_t *flags, struct transfer *transfer)
{
    if (json_true_at(flags, "quiet") || !isatty(STDERR_FILENO) ||
        (line->stop_fd = eventfd(0, EFD_CLOEXEC)) < 0)
        return;
    line->watched = *transfer;
    if (transfer->upload) {
        transfer->upload = count_upload;
        transfer->upload_context = line;
    } else {
        transfer->download = count_download;
        transfer->download_context = line;
    }
    AUTO(error_free) struct error *error = thread_start(&line->thread, keep_drawing, line);
    line->is_shown = !error;
    if (error)
        fd_close(&line->stop_fd);
}

void progress_stop(struct progress_line *line)
{
    if (!line->is_shown)
        return;
    eventfd_write(line->stop_fd, 1);
    pthread_join(line->thread, NULL);
    fd_close(&line->stop_fd);
    line->is_shown = false;
}

uint64_t progress_total_of(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 && S_ISREG(status.st_mode)
               ? (uint64_t)MAX(status.st_size - lseek(fd, 0, SEEK_CUR), 0)
               : 0;
}
