/*
 * A first process that takes the agent's place and breaks its protocol. A call's command or path
 * names the lie. With "identity=dribble" on the kernel's command line, the boot never ends.
 */
#include <signal.h>
#include <sys/socket.h>

#include <linux/vm_sockets.h>

#include "base/text.h"
#include "rootfs/protocol/channel.h"
#include "tests/vm/guest/probe.h"

static const uint8_t filler[AGENT_CHUNK_BYTES];

static int dial_host(uint32_t port)
{
    struct sockaddr_vm host = {AF_VSOCK, .svm_port = port, .svm_cid = VMADDR_CID_HOST};
    AUTO_CLOSE int fd = socket(AF_VSOCK, SOCK_STREAM, 0);
    setsockopt(fd, AF_VSOCK, SO_VM_SOCKETS_CONNECT_TIMEOUT, &(struct timeval){.tv_sec = 600},
               sizeof(struct timeval));
    return connect(fd, (struct sockaddr *)&host, sizeof host) == 0 ? TAKE_FD(fd) : -1;
}

static void send_message(struct channel *channel, enum message_type type, size_t size)
{
    channel_begin(channel, type);
    channel_put_bytes(channel, TAG_BYTES, (struct span){filler, size});
    MUST(!channel_flush(channel));
}

static _Noreturn void repeat(struct channel *channel, enum message_type type, size_t size)
{
    for (;;)
        send_message(channel, type, size);
}

/* The start of a message of `length` bytes, and then a byte at a time. */
static _Noreturn void dribble(int fd, uint32_t length)
{
    uint16_t type = MESSAGE_DATA;
    MUST(write(fd, &length, sizeof length) > 0 && write(fd, &type, sizeof type) > 0);
    for (;; usleep(100000))
        MUST(write(fd, filler, 1) == 1);
}

static void lie(struct channel *channel, const char *name)
{
    if (text_equal(name, "flood"))
        repeat(channel, MESSAGE_DATA, sizeof filler);
    if (text_equal(name, "entries"))
        repeat(channel, MESSAGE_ENTRY, 0);
    if (text_equal(name, "giant"))
        dribble(channel->fd, UINT32_MAX);
    if (text_equal(name, "nonsense"))
        repeat(channel, (enum message_type)UINT16_MAX, 100);
    while (text_equal(name, "stall"))
        pause();
    if (text_equal(name, "hang-up"))
        exit(EXIT_SUCCESS);
    if (text_equal(name, "dial") && fork() == 0)
        for (uint32_t port = 0;; port++)
            close(dial_host(port % 2 ? AGENT_PORT : port));

    /* A code that is the host's to give. */
    channel_begin(channel, MESSAGE_FAILED);
    channel_put_text(channel, TAG_CODE, "vm_not_found");
    MUST(!channel_flush(channel));
}

static _Noreturn void serve(int fd)
{
    struct channel channel = {.fd = fd, .message_max = AGENT_REQUEST_MAX};
    for (struct message request;;) {
        MUST(!channel_receive(&channel, &request));
        const char *name =
            message_text(&request, request.type == MESSAGE_EXEC ? TAG_ARGUMENT : TAG_PATH);
        if (request.type == MESSAGE_IDENTITY && getenv("identity"))
            dribble(fd, AGENT_CHUNK_BYTES);
        if (request.type == MESSAGE_PROCESSES)
            repeat(&channel, MESSAGE_PROCESS, 0);
        if (request.type == MESSAGE_IDENTITY) {
            send_message(&channel, MESSAGE_IDENTITY, 0);
            send_message(&channel, MESSAGE_DONE, 0);
        } else {
            lie(&channel, name ? name : "");
        }
    }
}

int main(void)
{
    struct sockaddr_vm own = {AF_VSOCK, .svm_port = AGENT_PORT, .svm_cid = VMADDR_CID_ANY};
    int listener = socket(AF_VSOCK, SOCK_STREAM, 0);
    MUST(bind(listener, (struct sockaddr *)&own, sizeof own) == 0 &&
         listen(listener, SOMAXCONN) == 0);
    signal(SIGCHLD, SIG_IGN);
    for (int fd = dial_host(AGENT_PORT);; fd = accept(listener, NULL, NULL)) {
        MUST(fd >= 0);
        if (fork() == 0) {
            close(STDERR_FILENO);
            serve(fd);
        }
        close(fd);
    }
}
