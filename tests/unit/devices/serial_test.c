#include <linux/serial_reg.h>
#include <sys/eventfd.h>

#include "devices/serial/serial.h"
#include "tests/unit/unit.h"

static char output[16];
static int interrupt_fd;

static void append(void *context, uint8_t byte)
{
    output[strlen(output)] = (char)byte;
}

static struct serial *new_serial(void)
{
    struct serial *serial;
    interrupt_fd = eventfd(0, EFD_NONBLOCK);
    assert_ok(serial_new(interrupt_fd, append, NULL, &serial));
    return serial;
}

static uint64_t interrupts(void)
{
    eventfd_t count = 0;
    (void)eventfd_read(interrupt_fd, &count);
    return count;
}

TEST(only_data_is_output_and_neither_the_divisor_nor_loopback)
{
    AUTO(serial_free) struct serial *serial = new_serial();
    serial_write(serial, UART_TX, 'a');
    serial_write(serial, UART_LCR, UART_LCR_DLAB);
    serial_write(serial, UART_DLL, 'x');
    ck_assert_uint_eq(serial_read(serial, UART_DLL), 'x');
    serial_write(serial, UART_LCR, UART_LCR_WLEN8);
    serial_write(serial, UART_MCR, UART_MCR_LOOP | UART_MCR_RTS | UART_MCR_OUT2);
    serial_write(serial, UART_TX, 'y');
    ck_assert_uint_eq(serial_read(serial, UART_MSR), UART_MSR_CTS | UART_MSR_DCD);
    serial_write(serial, UART_MCR, 0);
    serial_write(serial, UART_TX, 'b');
    ck_assert_str_eq(output, "ab");
    ck_assert_uint_eq(interrupts(), 0);
}

TEST(an_empty_transmitter_interrupts_once_until_acknowledged_and_again_after_a_restore)
{
    AUTO(serial_free) struct serial *serial = new_serial();
    serial_write(serial, UART_IER, UART_IER_THRI);
    serial_write(serial, UART_TX, 'a');
    ck_assert_uint_eq(interrupts(), 1);
    ck_assert_uint_eq(serial_read(serial, UART_IIR), UART_IIR_THRI);
    ck_assert_uint_eq(serial_read(serial, UART_IIR), UART_IIR_NO_INT);
    serial_write(serial, UART_TX, 'b');
    ck_assert_uint_eq(interrupts(), 1);

    AUTO_STATE_WRITER struct state_writer writer = {0};
    assert_ok(serial_save(serial, &writer));
    AUTO(serial_free) struct serial *restored = new_serial();
    assert_ok(serial_load(restored, &(struct state_reader){writer.data, writer.size}));
    ck_assert_uint_eq(interrupts(), 1);
    ck_assert_uint_eq(serial_read(restored, UART_IIR), UART_IIR_THRI);
}
