/* What bare firmware needs of a Corstone: printing, exiting, and the NPU's registers.
 * The build defines NPU_BASE, NPU_IRQ and UART_BASE, and IS_U85 as 0 or 1. */
#include <stdint.h>

#define WORD(address) (*(volatile uint32_t *)(address))
#define NPU(offset) WORD(NPU_BASE + (offset))
#define PMU(offset) NPU(IS_U85 * 0x1000 + (offset))

enum { ID = 0x00, STATUS = 0x04, CMD = 0x08, RESET = 0x0C, QBASE = 0x10, QREAD = 0x18, QCONFIG = 0x1C };
enum { QSIZE = 0x20, PROT = 0x24, CONFIG = 0x28, REGIONCFG = 0x3C, AXI_LIMIT = 0x40, BASEP = 0x80 };
enum { MEM_ATTR = 0x40, AXI_SRAM = 0x50, AXI_EXT = 0x54 }; /* U85 */
enum { PMCR = 0x180, PMCNTENSET = 0x184, PMOVSSET = 0x18C, PMINTSET = 0x194, PMCCNTR = 0x1A0 };
enum { PMEVCNTR = 0x300, PMEVTYPER = 0x380, NPU_ACTIVE = 0x23 };
enum { RUNNING = 1, IRQ_RAISED = 2, END_REACHED = 32 }; /* in STATUS */
enum { START = 1, CLEAR_IRQ = 2 };                      /* in CMD */

void put(char character);
void print(const char *name, uint32_t value); /* a line, such as "cycles 42" */
_Noreturn void _exit(int status);

/* Constants and commands go through the external port, and all else through the SRAM port. */
static inline void npu_reset(void)
{
    NPU(RESET) = 1;
    if (IS_U85) {
        NPU(MEM_ATTR + 8) = NPU(MEM_ATTR + 12) = 4;
        NPU(AXI_SRAM) = 0x20F0B;
        NPU(AXI_EXT) = 0x21F3F;
    } else {
        for (int n = 0; n < 4; n++) NPU(AXI_LIMIT + 4 * n) = 0x1F3F0001;
    }
    NPU(QCONFIG) = 2;
    NPU(REGIONCFG) = 3;
}

static inline void npu_start(const void *commands, uint32_t size, const void *constants, void *arena)
{
    NPU(QBASE) = (uint32_t)commands;
    NPU(QSIZE) = size;
    NPU(BASEP) = (uint32_t)constants;
    NPU(BASEP + 8) = NPU(BASEP + 16) = (uint32_t)arena;
    __asm volatile("dsb" ::: "memory");
    NPU(CMD) = START;
}

static inline void npu_enable_interrupt(void)
{
    WORD(0xE000E100 + NPU_IRQ / 32 * 4) = 1u << NPU_IRQ % 32;
}
