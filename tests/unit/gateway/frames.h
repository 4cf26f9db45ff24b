/* What a guest sends to its gateway, for tests and fuzz targets. */
#pragma once

#include "gateway/stack/packet.h"

#define FRAME_IP_OFFSET 14
#define FRAME_TRANSPORT_OFFSET 34

#define DNS_TYPE_A 1
#define DNS_TYPE_AAAA 28

extern const uint8_t frame_guest[ETH_ALEN];

/* A TCP segment, a UDP datagram or a ping, as the key's protocol says. */
struct segment {
    struct flow_key key;
    uint8_t flags;
    uint32_t sequence, acknowledgement;
    struct span payload;
};

/* Each appends to `bytes`. */
void frame_append(struct buffer *bytes, const struct segment *segment);
void frame_append_arp_request(struct buffer *bytes);
void query_append(struct buffer *bytes, const char *name, uint8_t type);

/* Of the IP header and of what it carries, in a frame of IPv4 without options. */
bool frame_has_right_checksums(struct span frame);
