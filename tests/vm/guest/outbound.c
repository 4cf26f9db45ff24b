/* The guest as a client of the network. A failed call is reported by its errno's name. */
#include <arpa/inet.h>
#include <errno.h>
#include <net/if.h>
#include <netpacket/packet.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>

#include "tests/vm/guest/probe.h"

#define DATAGRAM_MAX (64 * KIB)

/* Returns -1 with errno set if the connection fails. */
static int connect_to(int type, const char *address, const char *port)
{
    struct sockaddr_in peer = {AF_INET, htons((uint16_t)number(port))};
    int fd = socket(AF_INET, type, 0);
    MUST(fd >= 0 && inet_pton(AF_INET, address, &peer.sin_addr) == 1);
    return connect(fd, (struct sockaddr *)&peer, sizeof peer) == 0 ? fd : -1;
}

static size_t read_input(char *data, size_t capacity)
{
    size_t size = fread(data, 1, capacity, stdin);
    MUST(!ferror(stdin));
    return size;
}

/* From the first socket to the second, which then gets the end of the stream too. */
static void *copy_stream(void *sockets)
{
    const int *fds = sockets;
    char data[64 * KIB];
    ssize_t size;
    while ((size = read(fds[0], data, sizeof data)) > 0 &&
           send(fds[1], data, (size_t)size, MSG_NOSIGNAL) == size)
        continue;
    shutdown(fds[1], SHUT_WR);
    return NULL;
}

static void relay_stream(int client)
{
    struct {
        char address[INET_ADDRSTRLEN], port[8];
    } request;
    MUST(recv(client, &request, sizeof request, MSG_WAITALL) == sizeof request);
    int server = connect_to(SOCK_STREAM, request.address, request.port);
    MUST(dprintf(client, "%s\n", server < 0 ? strerrorname_np(errno) : "connected") > 0);
    if (server < 0)
        return;
    pthread_t thread;
    int outward[] = {client, server}, inward[] = {server, client};
    MUST(pthread_create(&thread, NULL, copy_stream, outward) == 0);
    copy_stream(inward);
    pthread_join(thread, NULL);
}

/* Each client names an address and a port, reads a line, and then talks to that server. */
void command_relay(char **operands)
{
    int fd = open_port("tcp", number(operands[0]));
    signal(SIGCHLD, SIG_IGN);
    for (;;) {
        AUTO_CLOSE int client = accept(fd, NULL, NULL);
        MUST(client >= 0);
        if (fork() == 0) {
            relay_stream(client);
            _exit(EXIT_SUCCESS);
        }
    }
}

/* Echoes on a connection, and then prints how that ended. */
void command_await(char **operands)
{
    int fd = connect_to(SOCK_STREAM, operands[0], operands[1]);
    MUST(fd >= 0);
    char byte;
    ssize_t size;
    while ((size = read(fd, &byte, 1)) > 0)
        MUST(write(fd, &byte, 1) == 1);
    puts(size < 0 ? strerrorname_np(errno) : "EOF");
}

/* Sends the input as one datagram, and prints the answer. */
void command_ask(char **operands)
{
    char data[DATAGRAM_MAX];
    size_t size = read_input(data, sizeof data);
    int fd = connect_to(SOCK_DGRAM, operands[0], operands[1]);
    MUST(fd >= 0 && write(fd, data, size) == (ssize_t)size);
    ssize_t answered = read(fd, data, sizeof data);
    if (answered < 0)
        fputs(strerrorname_np(errno), stdout);
    else
        fwrite(data, 1, (size_t)answered, stdout);
}

/* Sends the input as one Ethernet frame, past the guest's own stack. */
void command_frame(char **operands)
{
    char data[DATAGRAM_MAX];
    size_t size = read_input(data, sizeof data);
    struct sockaddr_ll device = {AF_PACKET, .sll_ifindex = (int)if_nametoindex(operands[0])};
    int fd = socket(AF_PACKET, SOCK_RAW, 0);
    MUST(fd >= 0 &&
         sendto(fd, data, size, 0, (struct sockaddr *)&device, sizeof device) == (ssize_t)size);
}

/* As command_bulk, on one connection that the guest makes. Returns in the background. */
void command_haul(char **operands)
{
    int fd = connect_to(SOCK_STREAM, operands[0], operands[1]);
    MUST(fd >= 0 && daemon(true, false) == 0);
    bulk_stream(fd);
}
