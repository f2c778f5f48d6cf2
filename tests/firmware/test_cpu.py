"""Does the CPU keep time, reach registers with any instruction, and get counted exactly?"""

import re

import pytest

from npusim import UsageError
from npusim.firmware.result import Ending
from npusim.performance import replace

# Each starts with the base in r0, r1 = 4, and r2 to r4 holding values. The result is all of r0 to r5.
FORMS = """
    ldr r2, [r0, #8]; ldrb r2, [r0, #7]; ldrh r2, [r0, #6]; ldr r2, [r0, r1]; ldrsb r2, [r0, r1]
    ldrsh r2, [r0, r1]; ldrb r2, [r0, r1]; ldrh r2, [r0, r1]; ldr.w r2, [r0, r1, lsl #1]; ldr.w r0, [r0, #12]
    ldrsb.w r2, [r0, #3]; ldrsh.w r2, [r0, #2]; ldr r2, [r0, #-4]; ldr r2, [r0, #4]!; ldr r2, [r0], #-8
    ldrd r2, r5, [r0, #8]; ldrd r3, r2, [r0, #-8]!; ldrd r2, r3, [r0], #8; ldm r0!, {r2, r3, r5}
    ldm r0, {r0, r2}; ldm.w r0, {r2, r4, r5}; ldmdb r0!, {r2, r3}; lda r2, [r0]; ldab r2, [r0]
    str r2, [r0, #8]; str r2, [r0, r1]; str.w r3, [r0, #-4]!; str r3, [r0], #4; strd r4, r2, [r0, #4]
    stm r0!, {r2, r4}; stmdb r0!, {r2, r3, r4}; stl r2, [r0]; strb r2, [r0, #17]; strh r2, [r0, #18]
    cmp r1, #4\\n itete eq\\n ldreq r2, [r0]\\n ldrne r3, [r0]\\n addeq r4, #1\\n addne r5, #1
    cmp r1, #5\\n ite eq\\n streq r2, [r0]\\n strne r3, [r0]\\n adds r5, #1
"""


def test_loads_and_stores_do_to_registers_what_they_do_to_memory(boot):
    forms = [form.strip() for line in FORMS.strip().splitlines() for form in line.split(";")]
    functions = "".join(
        f"""__attribute__((naked)) void form{number}(uint32_t base, uint32_t *result) {{
            ASM("push {{r1, r4, r5}}\\n movs r1, #4\\n ldr r2, =0x1234A5C3\\n movs r3, #33\\n movs r4, #44\\n"
                "movs r5, #55\\n {form}\\n pop {{r12}}\\n stm r12, {{r0-r5}}\\n"
                "pop {{r4, r5}}\\n bx lr\\n .ltorg");
        }}"""
        for number, form in enumerate(forms)
    )
    result, said = boot(
        f"""{functions}
        static void (*const forms[])(uint32_t, uint32_t *) =
            {{{", ".join(f"form{n}" for n in range(len(forms)))}}};
        static uint32_t attempt(int number, uint32_t base) {{
            uint32_t result[6], hash = 0;
            for (int n = -3; n < 5; n++) WORD(base + 4 * n) = n == 4 ? 0 : 0x8192A3B4 + 0x01010101 * n;
            forms[number](base, result);
            if (result[0] - base + 64 < 128) result[0] -= base;
            for (int n = 0; n < 6; n++) hash = hash * 1000003 + result[n];
            for (int n = -3; n < 5; n++) hash = hash * 1000003 + WORD(base + 4 * n);
            return hash;
        }}
        int main(void) {{
            int number = 0;
            for (; number < {len(forms)}; number++)  /* against an adapter that leads nowhere */
                if (attempt(number, 0x31000100) != attempt(number, 0x58103500)) print("differs", number);
            print("tried", number);
            return 0;
        }}"""
    )
    assert (result.ending, vars(said)) == (Ending.EXIT, {"tried": len(forms)})


SCHEDULER = r"""
volatile uint32_t ticks, laps[2], current, *stacks[2];
uint32_t other_stack[256];
void systick_handler(void) { ticks++; WORD(0xE000ED04) = 1 << 28; }
volatile uint32_t *swap(volatile uint32_t *stack) { stacks[current] = stack; return stacks[current ^= 1]; }
__attribute__((naked)) void pendsv_handler(void) {
    ASM("push {r4-r11}; mov r0, sp; mov r4, lr; bl swap; mov lr, r4; mov sp, r0; pop {r4-r11}; bx lr");
}
void other(void) { for (;;) laps[1]++; }
int main(void) {
    stacks[1] = other_stack + 128; stacks[1][14] = (uint32_t)other & ~1; stacks[1][15] = 1 << 24;
    uint32_t began = now();
    SYSTICK(1) = 9999; SYSTICK(2) = 0; SYSTICK(0) = 7;
    while (ticks < 20) laps[0]++;
    print("took", now() - began); print("mine", laps[0]); print("others", laps[1]); print("left", SYSTICK(2));
    return 0;
}"""


def test_threads_are_preempted_on_time_and_a_run_repeats_exactly(boot):
    (first, said), (second, _) = boot(SCHEDULER), boot(SCHEDULER, profile=True)
    assert 200_000 < said.took < 200_100 and min(said.mine, said.others) > 10_000
    assert (first.output, first.cycles, first.instructions) == (second.output, second.cycles, second.cycles)


def test_every_counter_sees_one_clock(boot):
    _, said = boot(
        """int main(void) {
            WORD(0xE0003E04) = 5; WORD(0xE0003C00) = 1u << 31;  /* the CPU's PMU */
            WORD(0x4930201C) = 9; WORD(0x49302018) = 0;         /* the board's counter, at a tenth */
            SYSTICK(1) = 99999; SYSTICK(0) = 5;
            uint32_t began = now(), laps = 0;
            while (laps < 10) laps += SYSTICK(0) >> 16;
            uint32_t dwt = now() - began, pmu = WORD(0xE000307C), board = WORD(0x49302018);
            print("dwt", dwt); print("pmu", pmu); print("board", board);
            print("hundredths", WORD(0x49302014));
            return 0;
        }"""
    )
    assert 999_990 < said.dwt < 1_025_100  # the loop's last read is late by a quarter of a period at most
    assert said.pmu == pytest.approx(said.dwt, abs=50) and said.board == pytest.approx(said.dwt / 10, abs=5)
    assert said.hundredths == 3


def test_firmware_that_lives_in_its_interrupts_ends_at_the_cycle_limit(boot):
    result, said = boot(
        """uint32_t ticks; void systick_handler(void) { print("ticks", ++ticks); }
        int main(void) { SYSTICK(1) = 9999999; SYSTICK(0) = 7; for (;;) {} }""",
        cycle_limit=55_000_000,
    )
    assert (result.ending, result.status, result.cycles, said.ticks) == (Ending.CYCLE_LIMIT, 0, 55_000_000, 5)
    assert result.instructions < 1000


def test_the_vector_table_may_move_and_the_firmware_may_have_nmis(boot):
    result, said = boot(
        """uint32_t table[128] __attribute__((aligned(512))); volatile uint32_t nmis, ticks;
        void nmi(void) { nmis++; }
        void tick(void) { ticks++; }
        int main(void) {
            WORD(0xE000ED08) = (uint32_t)table;
            WORD(table + 2) = (uint32_t)nmi; WORD(table + 15) = (uint32_t)tick;
            SYSTICK(1) = 999; SYSTICK(0) = 7;
            while (ticks < 2) {}
            WORD(0xE000ED04) = 1u << 31;
            while (ticks < 4) {}
            print("nmis", nmis);
            return 0;
        }"""
    )
    assert (result.status, said.nmis) == (0, 1)


COUNTED = r"""
__attribute__((naked)) void inner(int laps) { ASM("1: subs r0, #1; bne 1b; bx lr"); }
__attribute__((naked)) void tail(int laps) { ASM("b inner"); }
__attribute__((naked)) void outer(int laps) {  /* with a device of npusim's, and one of QEMU's */
    ASM("push {r4, lr}; ldr r4, =0x58102000; ldr r1, [r4]; ldr r4, =0xE000ED04; ldr r1, [r4]; nop;"
        "bl inner; movs r0, #5; bl tail; pop {r4, pc}; .ltorg");
}
int main(void) { outer(100); outer(3000000); return 0; }"""


def test_instructions_are_counted_by_function_and_by_call(boot):
    result, _ = boot(COUNTED.replace("3000000", "30000"), profile=True, marks=["inner", "[ot]*[rl]"])
    counts = {symbol.name: count for symbol, count in result.functions.items()}
    assert (counts["inner"], counts["outer"], counts["tail"]) == (2 * 30_110 + 4, 20, 2)
    assert sum(counts.values()) == result.instructions
    assert [(call.symbol.name, call.depth, call.instructions) for call in result.calls[:4]] == [
        ("outer", 0, 223),
        ("inner", 1, 201),
        ("tail", 1, 12),
        ("inner", 2, 11),
    ]
    assert {s.name: n for s, n in result.calls[0].functions.items()} == {"inner": 212, "outer": 10, "tail": 1}


def test_marks_need_no_profile_and_change_nothing(boot):
    (plain, _), (marked, _) = boot(COUNTED), boot(COUNTED, marks=["outer"])
    assert [call.instructions for call in marked.calls] == [223, 6_000_023]
    assert replace(marked, calls=(), firmware=plain.firmware) == plain
    with pytest.raises(UsageError, match="no function of test2 matches 'absent'"):
        boot(COUNTED, marks=["absent"])


@pytest.mark.parametrize(
    ("body", "ending", "words"),
    [
        (
            "WORD(0x0F000000) = 1",
            Ending.FAULT,
            "HardFault in culprit .*accessed 0xf000000, where corstone-300 has no",
        ),
        ("WORD(0x50004000)", Ending.FAULT, "where corstone-310 has its NPU"),
        (
            "WORD(0x31200010) = 1",
            Ending.FAULT,
            "culprit .* accessed 0x31200010, where corstone-300 has no memory",
        ),
        (
            "__builtin_trap()",
            Ending.FAULT,
            "in culprit .*undefined instruction.*link register points into main",
        ),
        ('ASM("bkpt 1")', Ending.FAULT, "in culprit .*breakpoint"),
        ('ASM("bx %0" :: "r"(0x70000000))', Ending.FAULT, "lowest bit is clear"),
        (
            'ASM("msr psp, %0; msr control, %1; isb; udf" :: "r"(0x30004000), "r"(3))',
            Ending.FAULT,
            "in culprit",
        ),
        ('ASM("mov r0, sp; msr msplim, r0; push {r0}" ::: "r0")', Ending.FAULT, "overflowed its stack"),
        ('ASM("cpsid f; udf")', Ending.FAULT, "locked up, on a fault in culprit"),
        ("for (;;) {}", Ending.STUCK, "loops for ever in culprit"),
        (
            'SYSTICK(1) = 99; ASM("cpsid i"); SYSTICK(0) = 7; for (;;) {}',
            Ending.STUCK,
            "loops for ever in culprit",
        ),
        ('for (;;) ASM("wfi")', Ending.STUCK, "sleeps for ever in culprit"),
        ("SYSTICK(1) = 99; SYSTICK(0) = 7; for (;;) {}", Ending.STUCK, "in unexpected .* handling SysTick"),
        ('for (;;) ASM("nop")', Ending.TIME_LIMIT, "time limit passed in culprit"),
        ("for (;;) NPU(STATUS)", Ending.TIME_LIMIT, "time limit passed in culprit"),
        (
            "WORD(0xE000ED0C) = 0x05FA0004; for (;;) WORD(0x31000000)",
            Ending.RESET,
            "asked for a reset in culprit",
        ),
        ("WORD(0x58000028) = 1000", Ending.UNSUPPORTED, "culprit .* used the system timers"),
        ('ASM("ldrex r0, [%0]" :: "r"(NPU_BASE) : "r0")', Ending.UNSUPPORTED, "instruction e85"),
    ],
)
def test_firmware_that_goes_wrong_is_told_why_and_where(boot, body, ending, words):
    code = f"NOINLINE void culprit(void) {{ {body}; }} int main(void) {{ culprit(); return 0; }}"
    result, _ = boot(code, time_limit=0.3 if ending is Ending.TIME_LIMIT else 60)
    assert (result.ending, result.status) == (ending, 2 if ending is Ending.UNSUPPORTED else 1)
    assert re.search(words, "; ".join([result.explanation, *map(str, result.findings)]))


def test_a_handler_may_report_a_fault_or_recover_from_it(boot):
    main = 'int main(void) { ASM("udf"); return 0; }'
    result, said = boot('void fault_handler(void) { print("reported", 1); _exit(0); }' + main)
    assert (result.ending, result.status, said.reported, len(result.findings)) == (Ending.FAULT, 1, 1, 1)
    skip = "ldr r0, [sp, #24]; adds r0, #2; str r0, [sp, #24]; bx lr"
    result, _ = boot(f'__attribute__((naked)) void fault_handler(void) {{ ASM("{skip}"); }}' + main)
    assert (result.ending, result.status, len(result.warnings)) == (Ending.EXIT, 0, 1)


@pytest.mark.parametrize("board", ["corstone-300", "corstone-320"])
def test_the_uart_receives_and_a_tag_ends_the_run(boot, board):
    code = "int main(void) { for (;;) if (WORD(UART_BASE + 4) & 2) put(WORD(UART_BASE) ^ 32); }"
    result, _ = boot(code, board, uart_input=b"ABCDEF", end_tag=b"de")
    assert (result.output, result.ending, result.exit_status) == (b"abcde", Ending.EXIT, None)


def test_a_corstone_320_prints_on_a_qemu_whose_uart_cannot_be_moved(boot, monkeypatch):
    monkeypatch.setattr("npusim.firmware.qemu.STOCK_UART", 0x4930_3001)
    code = 'int main(void) { WORD(0x121FFFFC) = 5; print("code_ram", WORD(0x021FFFFC)); return 0; }'
    result, said = boot(code, "corstone-320")
    assert (result.status, said.code_ram) == (0, 5)


def test_memory_has_the_image_and_then_the_data(boot):
    rom, noise = b"in the flash" * 1000, bytes(range(1, 256)) * 300
    result, said = boot(
        "uint32_t words[20000] = {1, [10000] = 2, [19999] = 3};"
        'int main(void) { print("rom", WORD(0x28000000));'
        'print("sum", WORD(words) + WORD(words + 10000) + WORD(words + 19999)); return 300; }',
        data=[(0x3800_0000, rom), (0x9000_0000, noise), (0x2100_0004, bytes(70_000))],
        dumps=[(0x2800_0000, len(rom)), (0x9000_0000, len(noise))],
    )
    assert (said.rom.to_bytes(4, "little"), said.sum, result.dumps) == (b"in t", 4, (rom, noise))
    assert (result.exit_status, result.status) == (300, 44)
