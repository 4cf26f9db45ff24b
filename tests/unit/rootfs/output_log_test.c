#include "rootfs/agent/output_log.h"
#include "tests/unit/unit.h"

enum {
    TOTAL_BYTES = 3 * AGENT_LOG_BYTES + 5
};

TEST(an_empty_log_and_an_offset_past_the_end_read_nothing)
{
    struct output_log log = {0};
    enum stream stream;
    uint64_t offset = 0;
    ck_assert_uint_eq(output_log_read(&log, &offset, &stream).size, 0);
    output_log_append(&log, STREAM_STDOUT, (struct span){(const uint8_t *)"abc", 3});
    offset = 9;
    ck_assert_uint_eq(output_log_read(&log, &offset, &stream).size, 0);
    ck_assert_uint_eq(offset, 9);
    output_log_release(&log);
}

TEST(the_latest_bytes_come_back_in_order_each_with_its_stream)
{
    static uint8_t content[TOTAL_BYTES], streams[TOTAL_BYTES];
    unit_pattern(content, TOTAL_BYTES, 1);
    struct output_log log = {0};
    for (size_t start = 0, size; start < TOTAL_BYTES; start += size) {
        size =
            MIN(1 + (size_t)content[start] * (content[start] % 4 ? 1 : 300), TOTAL_BYTES - start);
        enum stream stream = content[start + size - 1] % 2;
        memset(streams + start, (int)stream, size);
        output_log_append(&log, stream, (struct span){content + start, size});
    }

    enum stream stream;
    uint64_t offset = 0;
    output_log_read(&log, &offset, &stream);
    ck_assert_uint_eq(offset, TOTAL_BYTES - AGENT_LOG_BYTES);
    for (struct span run; (run = output_log_read(&log, &offset, &stream)).size;
         offset += run.size) {
        ck_assert_uint_le(run.size, AGENT_CHUNK_BYTES);
        ck_assert_mem_eq(run.data, content + offset, run.size);
        ck_assert_ptr_null(memchr(streams + offset, !stream, run.size));
    }
    ck_assert_uint_eq(offset, TOTAL_BYTES);
    output_log_release(&log);
}
