#include "gateway/stack/packet.h"

#include <netinet/ip.h>
#include <netinet/ip_icmp.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>

#include "base/checksum.h"
#include "gateway/protocol/control.h"

#define ARP_BYTES 28

/* As libslirp derives it from the router's address. */
static const uint8_t router[ETH_ALEN] = {0x52, 0x55, 198, 18, 0, 1};

/* Headers are copied out, since nothing in a frame is aligned. */
static bool take(struct span *bytes, void *header, size_t size)
{
    if (bytes->size < size)
        return false;
    memcpy(header, bytes->data, size);
    span_advance(bytes, size);
    return true;
}

static void set_ports(struct packet *packet, enum direction direction, uint16_t source,
                      uint16_t destination)
{
    packet->key.guest_port = ntohs(direction == FROM_GUEST ? source : destination);
    packet->key.port = ntohs(direction == FROM_GUEST ? destination : source);
}

static void parse_tcp(struct packet *packet, enum direction direction)
{
    struct tcphdr header;
    if (!take(&packet->payload, &header, sizeof header))
        return;
    size_t size = (size_t)header.th_off * 4;
    if (size < sizeof header || size > packet->transport.size)
        return;
    span_advance(&packet->payload, size - sizeof header);
    set_ports(packet, direction, header.th_sport, header.th_dport);
    packet->kind = PACKET_TCP;
    packet->flags = header.th_flags;
    packet->sequence = ntohl(header.th_seq);
    packet->acknowledgement = ntohl(header.th_ack);
    packet->next = packet->sequence + (uint32_t)packet->payload.size + header.syn + header.fin;
}

static void parse_udp(struct packet *packet, enum direction direction)
{
    struct udphdr header;
    if (!take(&packet->payload, &header, sizeof header) ||
        ntohs(header.uh_ulen) != packet->transport.size)
        return;
    set_ports(packet, direction, header.uh_sport, header.uh_dport);
    packet->kind = PACKET_UDP;
}

static void parse_icmp(struct packet *packet)
{
    struct icmphdr header;
    if (take(&packet->payload, &header, sizeof header) && header.type == ICMP_ECHO)
        packet->kind = PACKET_PING;
}

static void parse_ip(struct packet *packet, struct span rest, enum direction direction)
{
    struct iphdr header;
    if (!take(&rest, &header, sizeof header))
        return;
    size_t size = ntohs(header.tot_len);
    if (header.version != IPVERSION || header.ihl != sizeof header / 4 || size < sizeof header ||
        size - sizeof header > rest.size || (ntohs(header.frag_off) & (IP_MF | IP_OFFMASK)) ||
        ntohl(direction == FROM_GUEST ? header.saddr : header.daddr) != GATEWAY_GUEST)
        return;
    packet->key.address = ntohl(direction == FROM_GUEST ? header.daddr : header.saddr);
    packet->key.protocol = header.protocol;
    packet->transport = packet->payload = (struct span){rest.data, size - sizeof header};
    if (header.protocol == IPPROTO_TCP)
        parse_tcp(packet, direction);
    else if (header.protocol == IPPROTO_UDP)
        parse_udp(packet, direction);
    else if (header.protocol == IPPROTO_ICMP)
        parse_icmp(packet);
}

struct packet packet_parse(struct span frame, enum direction direction)
{
    struct packet packet = {PACKET_OTHER, .frame = frame};
    struct ether_header header;
    if (!take(&frame, &header, sizeof header))
        return packet;
    if (header.ether_type == htons(ETHERTYPE_ARP) && frame.size >= ARP_BYTES)
        packet.kind = PACKET_ARP;
    else if (header.ether_type == htons(ETHERTYPE_IP))
        parse_ip(&packet, frame, direction);
    return packet;
}

/* The pseudo-header sums to the same in both directions. */
static void fill_checksum(struct flow_key key, uint8_t *transport, size_t size, size_t field)
{
    uint16_t sum = 0;
    memcpy(transport + field, &sum, sizeof sum);
    struct span bytes = {transport, size};
    sum = key.protocol == IPPROTO_ICMP
              ? checksum_of(bytes)
              : checksum_of_transport(htonl(GATEWAY_GUEST), htonl(key.address),
                                      (uint8_t)key.protocol, bytes);
    if (!sum && key.protocol == IPPROTO_UDP)
        sum = UINT16_MAX;
    memcpy(transport + field, &sum, sizeof sum);
}

void packet_fill_checksum(const struct packet *packet, uint8_t *frame)
{
    fill_checksum(packet->key, frame + (packet->transport.data - frame), packet->transport.size,
                  offsetof(struct tcphdr, th_sum));
}

static struct iphdr ip_header(struct flow_key key, enum direction direction, size_t transport_size)
{
    struct iphdr header = {
        .version = IPVERSION,
        .ihl = sizeof header / 4,
        .tot_len = htons((uint16_t)(sizeof header + transport_size)),
        .frag_off = htons(IP_DF),
        .ttl = IPDEFTTL,
        .protocol = (uint8_t)key.protocol,
        .saddr = htonl(direction == FROM_GUEST ? GATEWAY_GUEST : key.address),
        .daddr = htonl(direction == FROM_GUEST ? key.address : GATEWAY_GUEST),
    };
    header.check = checksum_of((struct span){(const uint8_t *)&header, sizeof header});
    return header;
}

struct transport {
    const void *header;
    size_t header_size, checksum_offset;
    struct span payload;
};

static void make(struct buffer *frame, const uint8_t guest[ETH_ALEN], struct flow_key key,
                 enum direction direction, struct transport transport)
{
    size_t size = transport.header_size + transport.payload.size;
    struct iphdr ip = ip_header(key, direction, size);
    frame->size = 0;
    buffer_append(frame, direction == TO_GUEST ? guest : router, ETH_ALEN);
    buffer_append(frame, direction == TO_GUEST ? router : guest, ETH_ALEN);
    buffer_append(frame, &(uint16_t){htons(ETHERTYPE_IP)}, sizeof(uint16_t));
    buffer_append(frame, &ip, sizeof ip);
    buffer_append(frame, transport.header, transport.header_size);
    buffer_append(frame, transport.payload.data, transport.payload.size);
    if (frame->failed)
        frame->size = 0;
    else
        fill_checksum(key, frame->data + frame->size - size, size, transport.checksum_offset);
}

void packet_make_reset(struct buffer *frame, const uint8_t guest[ETH_ALEN], struct flow_key key,
                       enum direction direction, uint32_t sequence, const uint32_t *acknowledgement)
{
    struct tcphdr header = {
        .th_sport = htons(direction == FROM_GUEST ? key.guest_port : key.port),
        .th_dport = htons(direction == FROM_GUEST ? key.port : key.guest_port),
        .th_seq = htonl(sequence),
        .th_ack = acknowledgement ? htonl(*acknowledgement) : 0,
        .th_off = sizeof header / 4,
        .th_flags = acknowledgement ? TH_RST | TH_ACK : TH_RST,
    };
    make(frame, guest, key, direction,
         (struct transport){&header, sizeof header, offsetof(struct tcphdr, th_sum)});
}

void packet_make_datagram(struct buffer *frame, const uint8_t guest[ETH_ALEN], struct flow_key key,
                          struct span payload)
{
    struct udphdr header = {
        .uh_sport = htons(key.port),
        .uh_dport = htons(key.guest_port),
        .uh_ulen = htons((uint16_t)(sizeof header + payload.size)),
    };
    make(frame, guest, key, TO_GUEST,
         (struct transport){&header, sizeof header, offsetof(struct udphdr, uh_sum), payload});
}

void packet_make_refusal(struct buffer *frame, const uint8_t guest[ETH_ALEN], struct flow_key key,
                         const uint8_t quote[PACKET_QUOTE_BYTES])
{
    struct {
        struct icmphdr icmp;
        struct iphdr ip;
    } header = {
        {ICMP_DEST_UNREACH, key.protocol == IPPROTO_UDP ? ICMP_PORT_UNREACH : ICMP_PKT_FILTERED},
        ip_header(key, FROM_GUEST, PACKET_QUOTE_BYTES),
    };
    make(frame, guest, (struct flow_key){GATEWAY_ROUTER, .protocol = IPPROTO_ICMP}, TO_GUEST,
         (struct transport){&header,
                            sizeof header,
                            offsetof(struct icmphdr, checksum),
                            {quote, PACKET_QUOTE_BYTES}});
}
