#include <fcntl.h>
#include <netinet/in.h>
#include <signal.h>
#include <sys/socket.h>

#include <linux/vm_sockets.h>

#include "tests/vm/guest/probe.h"

static char buffer[256 * KIB];

int open_port(const char *kind, uint64_t port)
{
    struct sockaddr_vm vsock = {AF_VSOCK, .svm_port = (unsigned)port, .svm_cid = VMADDR_CID_ANY};
    struct sockaddr_in inet = {AF_INET, htons((uint16_t)port)};
    bool is_vsock = strcmp(kind, "vsock") == 0, is_udp = strcmp(kind, "udp") == 0;
    int fd = socket(is_vsock ? AF_VSOCK : AF_INET, is_udp ? SOCK_DGRAM : SOCK_STREAM, 0);
    MUST(fd >= 0);
    MUST((is_vsock ? bind(fd, (struct sockaddr *)&vsock, sizeof vsock)
                   : bind(fd, (struct sockaddr *)&inet, sizeof inet)) == 0);
    MUST((is_udp || listen(fd, SOMAXCONN) == 0) && daemon(true, false) == 0);
    return fd;
}

static void echo_stream(int fd)
{
    for (ssize_t size; (size = read(fd, buffer, sizeof buffer)) > 0;)
        MUST(write(fd, buffer, (size_t)size) == size);
}

void command_echo(char **operands)
{
    int fd = open_port(operands[0], number(operands[1]));
    signal(SIGCHLD, SIG_IGN);
    while (strcmp(operands[0], "udp") == 0) {
        struct sockaddr_in peer;
        socklen_t length = sizeof peer;
        ssize_t size = recvfrom(fd, buffer, sizeof buffer, 0, (struct sockaddr *)&peer, &length);
        MUST(size >= 0 &&
             sendto(fd, buffer, (size_t)size, 0, (struct sockaddr *)&peer, length) == size);
    }
    for (;;) {
        AUTO_CLOSE int connection = accept(fd, NULL, NULL);
        MUST(connection >= 0);
        if (fork() == 0) {
            echo_stream(connection);
            _exit(EXIT_SUCCESS);
        }
    }
}

/*
 * Leaves SIZE bytes where the device put them, and says "held" once they are all there. Only when
 * someone opens the named pipe PATH does it read them, and pass them on.
 */
void command_hold(char **operands)
{
    int fd = accept(open_port(operands[0], number(operands[1])), NULL, NULL);
    size_t size = number(operands[2]);
    MUST(fd >= 0 && size <= sizeof buffer);
    while (recv(fd, buffer, size, MSG_PEEK) < (ssize_t)size)
        usleep(10000);
    memset(buffer, 0, size);
    MUST(write(fd, "held", 4) == 4);

    int out = open(operands[3], O_WRONLY);
    MUST(out >= 0 && recv(fd, buffer, size, MSG_WAITALL) == (ssize_t)size);
    MUST(write(out, buffer, size) == (ssize_t)size);
}

void command_dial(char **operands)
{
    struct sockaddr_vm host = {AF_VSOCK, .svm_port = (unsigned)number(operands[0]),
                               .svm_cid = VMADDR_CID_HOST};
    int fd = socket(AF_VSOCK, SOCK_STREAM, 0);
    MUST(fd >= 0 && connect(fd, (struct sockaddr *)&host, sizeof host) == 0);
    echo_stream(fd);
}

void bulk_stream(int fd)
{
    uint64_t counts[2];
    MUST(recv(fd, counts, sizeof counts, MSG_WAITALL) == sizeof counts);
    for (ssize_t size; counts[0] > 0; counts[0] -= (uint64_t)size)
        MUST((size = read(fd, buffer, sizeof buffer)) > 0);
    for (ssize_t size; counts[1] > 0; counts[1] -= (uint64_t)size)
        MUST((size = write(fd, buffer, MIN(counts[1], sizeof buffer))) > 0);
}

void command_bulk(char **operands)
{
    int fd = open_port(operands[0], number(operands[1]));
    for (;;) {
        AUTO_CLOSE int connection = accept(fd, NULL, NULL);
        MUST(connection >= 0);
        bulk_stream(connection);
    }
}
