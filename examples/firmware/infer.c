/* Run one inference, asleep until the NPU's interrupt, and print its cycles and its output. */
#include "corstone.h"
#include "model.h"

static uint8_t arena[ARENA_SIZE] __attribute__((aligned(16)));
static volatile uint32_t status;

void npu_handler(void)
{
    status = NPU(STATUS);
    NPU(CMD) = CLEAR_IRQ;
}

__attribute__((noinline)) void make_input(uint8_t *input)
{
    for (int i = 0; i < INPUT_SIZE; i++) input[i] = i;
}

int main(void)
{
    make_input(arena + INPUT_OFFSET);
    npu_reset();
    npu_enable_interrupt();
    PMU(PMEVTYPER) = NPU_ACTIVE;
    PMU(PMCNTENSET) = 1;
    PMU(PMCR) = 1;
    npu_start(payload + HEADER_SIZE, sizeof payload - HEADER_SIZE, constants, arena);
    while (!status) __asm volatile("wfi" ::: "memory");

    print("cycles", PMU(PMEVCNTR));
    for (int i = 0; i < OUTPUT_SIZE; i++) print("output", arena[OUTPUT_OFFSET + i]);
    return !(status & END_REACHED);
}
