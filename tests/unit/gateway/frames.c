#include "tests/unit/gateway/frames.h"

#include <netinet/ip.h>
#include <netinet/ip_icmp.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>

#include "base/checksum.h"
#include "gateway/protocol/control.h"

const uint8_t frame_guest[ETH_ALEN] = {2, 0, 0, 0, 0, 2};

static void append_ethernet(struct buffer *bytes, uint16_t type)
{
    buffer_append(bytes, (uint8_t[]){0x52, 0x55, 198, 18, 0, 1}, ETH_ALEN);
    buffer_append(bytes, frame_guest, ETH_ALEN);
    buffer_append(bytes, &(uint16_t){htons(type)}, sizeof type);
}

static uint16_t sum_transport(const struct iphdr *ip, struct span transport)
{
    return ip->protocol == IPPROTO_ICMP
               ? checksum_of(transport)
               : checksum_of_transport(ip->saddr, ip->daddr, ip->protocol, transport);
}

/* Returns the offset of the header's checksum. */
static size_t append_header(struct buffer *bytes, const struct segment *segment)
{
    uint16_t source = htons(segment->key.guest_port), destination = htons(segment->key.port);
    if (segment->key.protocol == IPPROTO_TCP) {
        struct tcphdr header = {.th_sport = source,
                                .th_dport = destination,
                                .th_seq = htonl(segment->sequence),
                                .th_ack = htonl(segment->acknowledgement),
                                .th_off = sizeof header / 4,
                                .th_flags = segment->flags,
                                .th_win = UINT16_MAX};
        buffer_append(bytes, &header, sizeof header);
        return offsetof(struct tcphdr, th_sum);
    }
    if (segment->key.protocol == IPPROTO_UDP) {
        struct udphdr header = {.uh_sport = source,
                                .uh_dport = destination,
                                .uh_ulen = htons(sizeof header + segment->payload.size)};
        buffer_append(bytes, &header, sizeof header);
        return offsetof(struct udphdr, uh_sum);
    }
    buffer_append(bytes, &(struct icmphdr){ICMP_ECHO}, sizeof(struct icmphdr));
    return offsetof(struct icmphdr, checksum);
}

void frame_append(struct buffer *bytes, const struct segment *segment)
{
    AUTO_BUFFER struct buffer transport = {0};
    size_t field = append_header(&transport, segment);
    buffer_append(&transport, segment->payload.data, segment->payload.size);
    struct iphdr ip = {.version = IPVERSION,
                       .ihl = sizeof ip / 4,
                       .tot_len = htons(sizeof ip + transport.size),
                       .ttl = IPDEFTTL,
                       .protocol = segment->key.protocol,
                       .saddr = htonl(GATEWAY_GUEST),
                       .daddr = htonl(segment->key.address)};
    ip.check = checksum_of((struct span){(const uint8_t *)&ip, sizeof ip});
    uint16_t sum = sum_transport(&ip, buffer_span(&transport));
    memcpy(transport.data + field, &sum, sizeof sum);
    append_ethernet(bytes, ETHERTYPE_IP);
    buffer_append(bytes, &ip, sizeof ip);
    buffer_append(bytes, transport.data, transport.size);
}

void frame_append_arp_request(struct buffer *bytes)
{
    append_ethernet(bytes, ETHERTYPE_ARP);
    buffer_append(bytes, (uint8_t[]){0, 1, 8, 0, ETH_ALEN, 4, 0, 1}, 8);
    buffer_append(bytes, frame_guest, ETH_ALEN);
    buffer_append(bytes, &(uint32_t){htonl(GATEWAY_GUEST)}, 4);
    buffer_append(bytes, (uint8_t[ETH_ALEN]){0}, ETH_ALEN);
    buffer_append(bytes, &(uint32_t){htonl(GATEWAY_ROUTER)}, 4);
}

void query_append(struct buffer *bytes, const char *name, uint8_t type)
{
    buffer_append(bytes, (uint8_t[12]){0x12, 0x34, 1, 0, 0, 1}, 12);
    for (size_t length; *name; name += length + (name[length] == '.')) {
        length = strcspn(name, ".");
        buffer_append(bytes, &(uint8_t){length}, 1);
        buffer_append(bytes, name, length);
    }
    buffer_append(bytes, (uint8_t[]){0, 0, type, 0, 1}, 5);
}

bool frame_has_right_checksums(struct span frame)
{
    struct iphdr ip;
    memcpy(&ip, frame.data + FRAME_IP_OFFSET, sizeof ip);
    struct span transport = {frame.data + FRAME_TRANSPORT_OFFSET, ntohs(ip.tot_len) - sizeof ip};
    return checksum_of((struct span){(const uint8_t *)&ip, sizeof ip}) == 0 &&
           sum_transport(&ip, transport) == 0;
}
