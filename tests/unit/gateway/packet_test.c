#include "gateway/stack/packet.h"

#include <netinet/ip.h>
#include <netinet/ip_icmp.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>

#include "tests/unit/gateway/frames.h"
#include "tests/unit/unit.h"

#define SERVER 0xc0000207

static const struct span hello = {(const uint8_t *)"hello", 5};
static const struct flow_key tcp = {SERVER, 443, 40000, IPPROTO_TCP},
                             udp = {SERVER, 123, 40000, IPPROTO_UDP};

TEST(a_segment_gives_its_flow_its_numbers_and_its_payload_without_padding)
{
    AUTO_BUFFER struct buffer frame = {0};
    frame_append(&frame, &(struct segment){tcp, TH_ACK | TH_FIN, UINT32_MAX - 1, 77, hello});
    buffer_append(&frame, "pad", 3);
    struct packet packet = packet_parse(buffer_span(&frame), FROM_GUEST);
    ck_assert_int_eq(packet.kind, PACKET_TCP);
    ck_assert_mem_eq(&packet.key, &tcp, sizeof tcp);
    ck_assert_uint_eq(packet.acknowledgement, 77);
    ck_assert_uint_eq(packet.next, 4);
    ck_assert_uint_eq(packet.payload.size, 5);
    ck_assert_mem_eq(packet.payload.data, "hello", 5);
}

TEST(a_frame_that_is_cut_anywhere_is_dropped)
{
    const struct {
        uint32_t protocol;
        unsigned kind;
    } cases[] = {{IPPROTO_TCP, PACKET_TCP},
                 {IPPROTO_UDP, PACKET_UDP},
                 {IPPROTO_ICMP, PACKET_PING},
                 {0, PACKET_ARP}};
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        AUTO_BUFFER struct buffer frame = {0};
        if (cases[i].protocol)
            frame_append(&frame, &(struct segment){{SERVER, 1, 2, cases[i].protocol}});
        else
            frame_append_arp_request(&frame);
        for (size_t size = 0; size <= frame.size; size++)
            ck_assert_uint_eq(packet_parse((struct span){frame.data, size}, FROM_GUEST).kind,
                              size == frame.size ? cases[i].kind : PACKET_OTHER);
    }
}

TEST(fragments_options_ipv6_other_sources_and_false_lengths_are_dropped)
{
    const struct {
        struct flow_key key;
        uint8_t offset, byte;
    } changes[] = {
        {tcp, offsetof(struct ether_header, ether_type), 0x86},
        {tcp, FRAME_IP_OFFSET, 0x65},
        {tcp, FRAME_IP_OFFSET, 0x46},
        {tcp, FRAME_IP_OFFSET + offsetof(struct iphdr, tot_len) + 1, 19},
        {udp, FRAME_IP_OFFSET + offsetof(struct iphdr, frag_off), IP_MF >> 8},
        {tcp, FRAME_IP_OFFSET + offsetof(struct iphdr, frag_off) + 1, 1},
        {tcp, FRAME_IP_OFFSET + offsetof(struct iphdr, protocol), IPPROTO_IPV6},
        {tcp, FRAME_IP_OFFSET + offsetof(struct iphdr, saddr) + 3, 3},
        {tcp, FRAME_TRANSPORT_OFFSET + 12, 4 << 4},
        {tcp, FRAME_TRANSPORT_OFFSET + 12, 7 << 4},
        {udp, FRAME_TRANSPORT_OFFSET + offsetof(struct udphdr, uh_ulen) + 1, 14},
        {{SERVER, .protocol = IPPROTO_ICMP}, FRAME_TRANSPORT_OFFSET, ICMP_DEST_UNREACH},
    };
    for (size_t i = 0; i < ARRAY_SIZE(changes); i++) {
        AUTO_BUFFER struct buffer frame = {0};
        frame_append(&frame, &(struct segment){changes[i].key, .payload = hello});
        ck_assert_int_ne(packet_parse(buffer_span(&frame), FROM_GUEST).kind, PACKET_OTHER);
        frame.data[changes[i].offset] = changes[i].byte;
        ck_assert_msg(packet_parse(buffer_span(&frame), FROM_GUEST).kind == PACKET_OTHER, "%zu", i);
    }
}

TEST(a_checksum_that_the_guest_left_to_its_device_is_filled_in)
{
    AUTO_BUFFER struct buffer frame = {0};
    frame_append(&frame, &(struct segment){tcp, TH_ACK, 1, 2, hello});
    frame.data[FRAME_TRANSPORT_OFFSET + offsetof(struct tcphdr, th_sum)] ^= 0x55;
    ck_assert(!frame_has_right_checksums(buffer_span(&frame)));
    struct packet packet = packet_parse(buffer_span(&frame), FROM_GUEST);
    packet_fill_checksum(&packet, frame.data);
    ck_assert(frame_has_right_checksums(buffer_span(&frame)));
}

TEST(a_reset_and_a_datagram_read_back_as_they_were_made)
{
    AUTO_BUFFER struct buffer frame = {0};
    for (enum direction direction = FROM_GUEST; direction <= TO_GUEST; direction++) {
        packet_make_reset(&frame, frame_guest, tcp, direction, 5, &(uint32_t){9});
        struct packet reset = packet_parse(buffer_span(&frame), direction);
        ck_assert_mem_eq(&reset.key, &tcp, sizeof tcp);
        ck_assert_uint_eq(reset.flags, TH_RST | TH_ACK);
        ck_assert(reset.sequence == 5 && reset.acknowledgement == 9);
        ck_assert(frame_has_right_checksums(buffer_span(&frame)));
    }
    packet_make_datagram(&frame, frame_guest, udp, hello);
    struct packet datagram = packet_parse(buffer_span(&frame), TO_GUEST);
    ck_assert_mem_eq(frame.data, frame_guest, ETH_ALEN);
    ck_assert_mem_eq(&datagram.key, &udp, sizeof udp);
    ck_assert_mem_eq(datagram.payload.data, "hello", 5);
    ck_assert(frame_has_right_checksums(buffer_span(&frame)));
}
