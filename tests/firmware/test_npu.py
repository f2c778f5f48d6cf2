"""Does firmware find an NPU that takes its time, interrupts, faults and counts?"""

import pytest

import npusim
from npusim import isa
from npusim.checks.finding import Kind
from npusim.firmware.result import Ending
from npusim.operations import Dma, Queue, Ranges, Wait
from npusim.program import DriverHeader, Stream
from tests.test_branches import COUNT, LOOP, TOTAL, program_of, run

BOARDS = pytest.mark.parametrize(
    ("board", "npu"),
    [("corstone-300", "ethos-u55-128"), ("corstone-310", "ethos-u65-256"), ("corstone-320", "ethos-u85-256")],
)
HANDLER = "volatile uint32_t status; void npu_handler(void) { status = NPU(STATUS); NPU(CMD) = CLEAR_IRQ; }"


@BOARDS
def test_registers_and_polling(boot, network, board, npu):
    net = network(npu)
    result, said = boot(
        """int main(void) {
            print("id", NPU(ID)); print("config", NPU(CONFIG)); print("cpu", WORD(0xE000ED00) >> 4 & 0xFFF);
            npu_reset();
            print("protection", NPU(PROT));
            uint32_t began = now();
            start();
            uint32_t busy = NPU(STATUS), early = output();
            while (NPU(STATUS) & RUNNING) {}
            print("took", now() - began);
            print("busy", busy); print("early", early); print("output", output());
            print("status", NPU(STATUS)); print("read", NPU(QREAD));
            return 0;
        }""",
        board,
        net.program,
    )
    assert (result.status, result.npu, result.findings) == (0, net.program.npu, ())
    assert (said.id, said.config, said.protection) == (result.npu.id_word, result.npu.config_word, 1)
    assert said.cpu == (0xD22 if board == "corstone-300" else 0xD23)
    assert (said.busy, said.early) == (1, 0)
    assert (said.status, said.read) == (0xFFFF_0022, len(net.program.streams[0].commands))
    assert said.output == net.output
    assert 0 < said.took - net.cycles < 50 and result.npu_cycles == net.cycles


@pytest.mark.parametrize("wait", ['ASM("wfi")', 'ASM("wfe")', ""])
def test_the_interrupt_comes_at_the_jobs_last_cycle(boot, network, wait):
    net = network()
    result, said = boot(
        f"""{HANDLER}
        int main(void) {{
            npu_reset(); npu_enable_interrupt();
            for (int run = 0; run < 2; run++) {{
                for (int i = 0; i < INPUT_SIZE; i++) ((volatile uint8_t *)arena)[INPUT_OFFSET + i] = 0;
                status = 0;
                uint32_t began = now();
                start();
                while (!status) {wait};
                print("took", now() - began); print("output", output());
            }}
            return 0;
        }}""",
        program=net.program,
    )
    assert 0 < said.took - net.cycles < 50 and said.output == net.output
    assert len(result.workloads) == 1 and len(result.jobs) == 2
    asleep = result.cycles - result.instructions
    assert asleep == sum(end - start for start, end in result.waits)
    assert asleep == pytest.approx(2 * net.cycles if wait else 0, abs=50)


def test_one_wfi_lasts_for_a_whole_job_however_long(boot, network):
    result, said = boot(
        """int main(void) {
            WORD(0x58103200) = 1; WORD(0x5810320C) = 4000;  /* one read at a time, and each is slow */
            npu_reset(); npu_enable_interrupt();
            ASM("cpsid i");
            start();
            ASM("wfi");
            print("status", NPU(STATUS) & 0xFF);
            return 0;
        }""",
        program=network().program,
    )
    assert said.status == 0x22 and result.npu_cycles > 1 << 22


def test_the_cpu_works_on_while_the_npu_is_busy(boot, network):
    net = network()
    _, said = boot(
        f"""{HANDLER}
        int main(void) {{
            npu_reset(); npu_enable_interrupt();
            PMU(PMEVTYPER) = NPU_ACTIVE; PMU(PMCNTENSET) = 1; PMU(PMCR) = 1;
            uint32_t laps = 0, some = 1000;
            start();
            ASM("1: subs %0, #1; bne 1b" : "+r"(some) :: "cc");
            uint32_t so_far = PMU(PMEVCNTR);
            ASM("1: adds %0, #1; ldr r3, [%1]; cmp r3, #0; beq 1b" : "+r"(laps) : "r"(&status) : "r3", "cc");
            print("so_far", so_far); print("laps", laps);
            return 0;
        }}""",
        program=net.program,
    )
    assert 2000 < said.so_far < 2010
    assert 4 * said.laps + said.so_far == pytest.approx(net.cycles, abs=12)


def test_a_pmu_overflow_interrupts_in_the_middle_of_a_job(boot, network):
    _, said = boot(
        f"""{HANDLER}
        int main(void) {{
            npu_reset(); npu_enable_interrupt();
            PMU(PMEVTYPER + 4) = NPU_ACTIVE; PMU(PMEVCNTR + 4) = -5000;
            PMU(PMCNTENSET) = PMU(PMINTSET) = 2; PMU(PMCR) = 1;
            start();
            while (!status) ASM("wfi");
            uint32_t count = PMU(PMEVCNTR + 4);
            print("status", status); print("overflowed", PMU(PMOVSSET)); print("count", count);
            return 0;
        }}""",
        program=network().program,
    )
    assert (said.status, said.overflowed) == (0x41, 2) and said.count < 30


@pytest.mark.parametrize(
    ("change", "status", "kind", "cause"),
    [
        ("NPU(BASEP + 8) = 0x311FFF00", 0x06, Kind.OUT_OF_BOUNDS, "past the end of sram"),
        ("NPU(BASEP + 8) = 0x38000000", 0x06, Kind.OUT_OF_BOUNDS, "qspi, which is read-only"),
        ("NPU(REGIONCFG) = 0xF", 0x06, Kind.OUT_OF_BOUNDS, "read-only AXI1"),
        ("NPU(QBASE) = (uint32_t)payload", 0x12, Kind.NPU_FAULT, "unknown opcode"),
        ("NPU(BASEP) = 0x90000000", 0x82, Kind.NPU_FAULT, "weight"),
    ],
)
def test_a_fault_sets_its_bit_and_is_explained(boot, network, change, status, kind, cause):
    net = network()
    result, said = boot(
        f"""{HANDLER}
        NOINLINE void submit(void) {{
            NPU(QBASE) = (uint32_t)payload + HEADER_SIZE; NPU(QSIZE) = sizeof payload - HEADER_SIZE;
            NPU(BASEP) = (uint32_t)constants; NPU(BASEP + 8) = (uint32_t)arena;
            {change};
            NPU(CMD) = START;
        }}
        int main(void) {{
            npu_reset(); npu_enable_interrupt(); submit();
            while (!status) ASM("wfi");
            print("status", status);
            npu_reset(); start();
            while (NPU(STATUS) & RUNNING) {{}}
            print("output", output());
            return 0;
        }}""",
        program=net.program,
    )
    (finding,) = result.findings
    assert (said.status, finding.kind, result.status) == (status, kind, 1)
    assert "job 0, started by submit" in finding.message and cause in finding.message
    assert said.output == net.output  # a reset clears the fault


def test_the_timing_adapters_and_axi_limits_define_the_system(boot, network):
    program = network().program
    result, said = boot(
        """static void adapt(uint32_t base, const uint32_t *values) {
            for (int n = 0; n < 8; n++) WORD(base + 4 * n) = values[n];
        }
        static uint32_t run(void) {
            PMU(PMEVTYPER) = NPU_ACTIVE; PMU(PMCNTENSET) = 1; PMU(PMCR) = 3;
            start();
            while (NPU(STATUS) & RUNNING) {}
            return PMU(PMEVCNTR);
        }
        int main(void) {
            static const uint32_t sram[] = {8, 8, 0, 32, 32, 3999, 1, 4000};
            static const uint32_t flash[] = {2, 0, 0, 64, 0, 320, 80, 50};
            print("version", WORD(0x58103238));
            adapt(0x58103000, sram); adapt(0x58103200, flash);
            npu_reset();
            print("kit", run());
            NPU(AXI_LIMIT) = 0x00010000;
            print("limited", run());
            NPU(QCONFIG) = NPU(REGIONCFG) = 0;
            print("one_port", run());
            return 0;
        }""",
        program=program,
    )

    def cycles(**options):
        return npusim.Simulator(program, program.system(**options)).time().cycles

    limits = {"sram.max_reads": 2, "sram.max_writes": 1}
    assert (said.version, said.kit) == (0x1117, cycles())
    assert said.kit < said.limited == cycles(overrides=limits)
    assert said.one_port == cycles(overrides=limits, memory_mode="Sram_Only")
    assert [workload.timing.cycles for workload in result.workloads] == [
        said.kit,
        said.limited,
        said.one_port,
    ]


def copy_twice(npu, *between):
    """Region 0 goes to region 1, and from there to region 2."""
    copies = (Dma(0, Ranges(n, 0, 4096), Ranges(n + 1, 0, 4096)) for n in range(2))
    return isa.assemble([next(copies), *between, next(copies)], npu)


COPIER = """int main(void) {{
    npu_reset();
    NPU(QBASE) = 0x90000020; NPU(QSIZE) = {size};
    NPU(BASEP) = 0x91000000; NPU(BASEP + 8) = {middle}; NPU(BASEP + 16) = {last};
    NPU(CMD) = START;
    {meanwhile};
    while (NPU(STATUS) & RUNNING) {{}}
    return 0;
}}"""


@pytest.mark.parametrize(
    ("waits", "middle", "last", "meanwhile", "kinds"),
    [
        (True, 0x31000000, 0x31001000, "WORD(0x31002000) = 1", []),
        (False, 0x31000000, 0x31001000, "", [Kind.READ_AFTER_WRITE]),
        (True, 0x31000000, 0x21000010, "", [Kind.OVERRUN]),  # through the other alias
        (True, 0x31000000, 0x31001000, "WORD(0x31000FFC) = 1", [Kind.WRITE_AFTER_READ]),
    ],
)
def test_every_job_is_checked(boot, network, waits, middle, last, meanwhile, kinds):
    npu = network("ethos-u65-256").program.npu
    commands, pattern = copy_twice(npu, *[Wait(0, Queue.DMA, 0)][:waits]), bytes(range(256)) * 16
    payload = Stream(npu, commands, {}, (), (), header=DriverHeader(identity=npu.id_word)).payload
    result, _ = boot(
        COPIER.format(size=len(commands), middle=middle, last=last, meanwhile=meanwhile),
        data={0x9000_0000: payload, 0x9100_0000: pattern},
        dumps=[(0x3100_1000, 4100)],
    )
    assert [finding.kind for finding in result.findings] == kinds
    assert (result.ending, result.status) == (Ending.EXIT, len(kinds))
    assert kinds or result.dumps == (pattern + b"\1\0\0\0",)


def test_a_job_in_a_tcm_runs_with_a_warning(boot, network):
    commands = copy_twice(network().program.npu, Wait(0, Queue.DMA, 0))
    code = COPIER.format(size=len(commands), middle=0x30000000, last=0x31000000, meanwhile="")
    result, _ = boot(code, data={0x9000_0020: commands})
    assert result.status == 0 and "dtcm" in result.warnings[0].message


def test_an_interrupt_that_is_not_enabled_is_named(boot, network):
    code = HANDLER + 'int main(void) { npu_reset(); start(); while (!status) ASM("wfe"); return 0; }'
    result, _ = boot(code, program=network().program)
    assert result.ending is Ending.STUCK and "IRQ 56 is not enabled" in result.explanation


def test_non_secure_firmware_runs_a_job_with_its_own_systick(boot, network):
    """The upper half of the SRAM, the NPU and the UART go to code that runs there."""
    net = network()
    _, said = boot(
        """#define GUEST __attribute__((section(".data.guest"), noipa))
        typedef uint32_t __attribute__((cmse_nonsecure_call)) call(void);
        GUEST uint32_t guest(void) {
            SYSTICK(1) = 999; SYSTICK(0) = 1;
            WORD(0x48102008) = START;
            while (WORD(0x48102004) & RUNNING) {}
            return SYSTICK(1);
        }
        static void copy(uint32_t to, const void *from, uint32_t size) {
            while (size--) ((volatile uint8_t *)to)[size] = ((const uint8_t *)from)[size];
        }
        int main(void) {
            WORD(0x50083000) = 0;  /* the SRAM's protection controller: no automatic increment */
            uint32_t block = 32 << WORD(0x50083014);
            for (uint32_t n = 0x100000 / block / 32; n < 0x200000 / block / 32; n++) {
                WORD(0x50083018) = n; WORD(0x5008301C) = -1;
            }
            WORD(0xE000EDD8) = 0; WORD(0xE000EDDC) = 0x21100000; WORD(0xE000EDE0) = 0x211FFFE1;
            WORD(0xE000EDD8) = 1; WORD(0xE000EDDC) = 0x48000000; WORD(0xE000EDE0) = 0x48FFFFE1;
            WORD(0xE000EDD0) = 1;
            ASM("dsb; isb; msr msp_ns, %0" :: "r"(0x21101000));
            copy(0x21101000, (void *)((uint32_t)guest & ~1), 256);
            copy(0x21102000, payload + HEADER_SIZE, sizeof payload - HEADER_SIZE);
            copy(0x21110000, constants, sizeof constants);
            npu_reset(); NPU(RESET) = 3;
            NPU(QBASE) = 0x21102000; NPU(QSIZE) = sizeof payload - HEADER_SIZE;
            NPU(BASEP) = 0x21110000; NPU(BASEP + 8) = 0x21180000;
            print("reload", ((call *)0x21101000)());
            print("secure_reload", SYSTICK(1));
            copy((uint32_t)arena + OUTPUT_OFFSET, (void *)0x21180000 + OUTPUT_OFFSET, OUTPUT_SIZE);
            print("output", output());
            return 0;
        }
        __attribute__((naked)) void __gnu_cmse_nonsecure_call(void) {
            ASM("push {r4, lr}; blxns r4; pop {r4, pc}");
        }""",
        program=net.program,
        flags=("-O2", "-mcmse", "-w", "-Wa,-W", "-Wl,--no-warn-rwx-segments"),
    )
    assert (said.reload, said.secure_reload, said.output) == (999, 0, net.output)


def test_a_job_with_branches_is_timed_and_reported_along_each_path(boot):
    program = program_of(*LOOP)
    result, said = boot(
        f"""int main(void) {{
            volatile uint8_t *bytes = arena;
            npu_reset();
            for (int count = 2; count < 9; count += 6) {{
                bytes[{COUNT}] = count; start();
                while (NPU(STATUS) & RUNNING) {{}}
            }}
            print("total", bytes[{TOTAL}]);
            return 0;
        }}""",
        "corstone-320",
        program,
    )
    assert (result.status, said.total) == (0, 3 * (2 + 8))
    simulator = npusim.Simulator(program, "ideal")
    for job, count in zip(result.jobs, (2, 8), strict=True):
        run(simulator, count)
        assert job.run.cycles == job.workload.timing.cycles == simulator.time().cycles
