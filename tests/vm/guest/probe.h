/* What the tests do inside a guest that a shell cannot. Each command takes its operands as text. */
#pragma once

#include <err.h>

#include "base/util.h"

/* Ends the program unless `condition` holds. */
#define MUST(condition) ((condition) ? (void)0 : err(EXIT_FAILURE, "%s", #condition))

static inline uint64_t number(const char *text)
{
    return strtoull(text, NULL, 0);
}

/* stamps.c: files of pages, each filled with bytes that follow from its place and a tag. */
int stamp_open(const char *path);
void stamp_write(int fd, uint64_t first, uint64_t count, uint64_t tag);

/* A page's tag: 0 for zeros, and STAMP_TORN for anything else that no tag gives. */
#define STAMP_TORN UINT64_MAX
void stamp_read(int fd, uint64_t first, uint64_t count, uint64_t *tags);

void command_stamp(char **operands);
void command_stamps(char **operands);

/* workers.c */
void command_work(char **operands);
void command_progress(char **operands);
void command_clocks(char **operands);
void command_tick(char **operands);

/* sockets.c. open_port returns in the background, once the port is open. */
int open_port(const char *kind, uint64_t port);

/* The peer says how many bytes to take and how many to send back, in two 64-bit numbers. */
void bulk_stream(int fd);

void command_echo(char **operands);
void command_hold(char **operands);
void command_dial(char **operands);
void command_bulk(char **operands);

/* outbound.c */
void command_relay(char **operands);
void command_await(char **operands);
void command_ask(char **operands);
void command_frame(char **operands);
void command_haul(char **operands);

/* load.c */
void command_disk(char **operands);
void command_spawn(char **operands);
void command_churn(char **operands);
