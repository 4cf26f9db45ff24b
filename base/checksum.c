#include "base/checksum.h"

#include <arpa/inet.h>

/* The sum does not depend on the byte order, nor on the size of the words. */
static uint16_t finish(uint64_t sum, struct span bytes)
{
    for (uint64_t words; bytes.size >= sizeof words; span_advance(&bytes, sizeof words)) {
        memcpy(&words, bytes.data, sizeof words);
        sum += (words >> 32) + (uint32_t)words;
    }
    uint64_t rest = 0;
    memcpy(&rest, bytes.data, bytes.size);
    sum += (rest >> 32) + (uint32_t)rest;
    while (sum >> 16)
        sum = (sum >> 16) + (uint16_t)sum;
    return (uint16_t)~sum;
}

uint16_t checksum_of(struct span bytes)
{
    return finish(0, bytes);
}

uint16_t checksum_of_transport(uint32_t source, uint32_t destination, uint8_t protocol,
                               struct span bytes)
{
    return finish((uint64_t)source + destination + htons(protocol) + htons((uint16_t)bytes.size),
                  bytes);
}
