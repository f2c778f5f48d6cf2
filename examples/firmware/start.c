/* The vector table and the reset handler. The image is loaded where it runs, so there is no data to copy. */
#include "corstone.h"

extern char stack_top[];
int main(void);

void put(char character)
{
    while (WORD(UART_BASE + 4) & 1) {}
    WORD(UART_BASE) = character;
}

void print(const char *name, uint32_t value)
{
    char digits[10];
    int count = 0;
    while (*name) put(*name++);
    put(' ');
    do digits[count++] = '0' + value % 10; while (value /= 10);
    while (count) put(digits[--count]);
    put('\n');
}

__attribute__((noipa)) void _exit(int status)
{
    put(4); /* EOT ends the simulation */
    for (;;) {}
}

void reset(void)
{
    WORD(UART_BASE + 16) = 16; /* the baud rate's divisor */
    WORD(UART_BASE + 8) = 3;   /* send and receive */
    _exit(main());
}

void unexpected(void)
{
    for (;;) {}
}

#define HANDLER(name) void name(void) __attribute__((weak, alias("unexpected")))
HANDLER(nmi_handler);
HANDLER(fault_handler);
HANDLER(pendsv_handler);
HANDLER(systick_handler);
HANDLER(npu_handler);

__attribute__((section(".vectors"))) const void *const vectors[16 + NPU_IRQ + 1] = {
    stack_top, reset, nmi_handler, [3 ... 7] = fault_handler, [14] = pendsv_handler, systick_handler,
    [16 + NPU_IRQ] = npu_handler,
};
