/*
 * All the network that a test of the dialler has: a name server, a TCP listener and a UDP socket of
 * its own, on loopback. Whatever address is dialled, the connection goes to one of them.
 */
#pragma once

#include "base/buffer.h"

/* The name server has this address for each name that begins with "www", and no other name. */
#define SERVED_ADDRESS "192.0.2.7"

extern struct servers {
    int names, listener, datagrams;
    char resolver[32]; /* ADDRESS:PORT of `names` */
    char asked[512],
        dialled[512]; /* the names of A queries, and each ADDRESS:PORT; spaces follow */
} servers;

void servers_start(void);

/* Answers the queries that are waiting. */
void servers_answer(void);
