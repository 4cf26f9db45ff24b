/* Joins two stream sockets, in the calling thread. */
#pragma once

/*
 * Copies bytes both ways, each at the pace of its reader, and passes a half-close on. Returns when
 * both directions have ended. Closes neither socket.
 */
void relay_sockets(int first, int second);
