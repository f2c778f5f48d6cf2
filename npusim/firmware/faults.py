"""What a fault of the CPU was, and where."""

from npusim.checks.finding import Finding, Kind
from npusim.firmware.cpu import FIRST_IRQ, Cpu
from npusim.firmware.image import Image
from npusim.firmware.memory import address_map
from npusim.firmware.platform import Platform, device_at
from npusim.firmware.thumb import LR

_EXCEPTIONS = {
    **dict(enumerate(("NMI", "HardFault", "MemManage", "BusFault", "UsageFault", "SecureFault"), 2)),
    11: "SVCall",
    12: "DebugMonitor",
    14: "PendSV",
    15: "SysTick",
}
_CFSR, _SFSR = 0xE000_ED28, 0xE000_EDE4  # the first is followed by HFSR, DFSR, MMFAR and BFAR
_STACK = "give it a larger stack"
_POINTER = "look for a bad pointer"
_CAUSES = {  # by the bit of CFSR, and from 32 on of HFSR: what the firmware did, and what to do
    20: ("overflowed its stack", _STACK),
    0: ("jumped to memory that may not be executed", _POINTER),
    1: ("accessed {mmfar}, which the MPU forbids", "check the MPU's regions"),
    8: ("jumped to an address with no memory", _POINTER),
    9: ("accessed {bfar}", _POINTER),
    16: (
        "met an undefined instruction",
        "check that it was compiled for this CPU, and that its code is intact",
    ),
    17: ("jumped to an address whose lowest bit is clear", _POINTER),
    18: ("returned from an exception with a bad EXC_RETURN", "look for a corrupt stack"),
    19: ("used the floating-point or vector unit while that was off", "enable it in CPACR first"),
    24: ("made an unaligned access", "align the data"),
    25: ("divided by zero", "check the divisor"),
    **dict.fromkeys((4, 12), ("could not push an exception's frame", _STACK)),
    **dict.fromkeys((3, 11), ("could not pop an exception's frame", "look for a corrupt stack")),
    33: ("could not read its vector table", "check VTOR"),
}
_MSP, _PSP, _CONTROL, _NON_SECURE = 0x08, 0x09, 0x14, 0x80  # numbers of special registers
_BREAKPOINT = 0xBE  # the upper byte of BKPT


def exception_name(number: int, platform: Platform) -> str:
    if number - FIRST_IRQ == platform.devices.npu_irq:
        return f"the NPU's interrupt (IRQ {number - FIRST_IRQ})"
    return _EXCEPTIONS.get(number, f"IRQ {number - FIRST_IRQ}")


def describe_fault(cpu: Cpu, image: Image, platform: Platform) -> Finding:
    """The CPU is at the first instruction of a fault's handler."""
    cfsr, hfsr, _, mmfar, bfar = cpu.words(_CFSR, 5)
    status = hfsr << 32 | cfsr
    return_address, pc = _stacked(cpu)
    cause, fix = next((cause for bit, cause in _CAUSES.items() if status >> bit & 1), (None, _POINTER))
    if not cause and cpu.words(_SFSR, 1)[0]:
        cause, fix = "crossed between the security states where it may not", "check the SAU's regions"
    elif not cause and (cpu.peek(pc, 2) or bytes(2))[1] == _BREAKPOINT:
        cause, fix = "reached a breakpoint instruction", "look for a failed assertion"
    cause = (cause or "faulted").format(mmfar=hex(mmfar), bfar=_bus_address(bfar, platform))
    if device_at(bfar) and status >> 9 & 1:
        fix = "choose the firmware's board with --board"
    name = exception_name(cpu.exception, platform)
    if status & (1 << 20 | 1 << 12 | 1 << 4) or not (pc or return_address):  # there is no frame to read
        return Finding(Kind.CPU_FAULT, f"{name}: the firmware {cause}", fix)
    link = f"; the link register points into {image.where(return_address & ~1)}"
    is_news = image.symbol_at(return_address & ~1) != image.symbol_at(pc) and return_address < 0xF000_0000
    return Finding(Kind.CPU_FAULT, f"{name} in {image.where(pc)}: the firmware {cause}{link * is_news}", fix)


def _bus_address(address: int, platform: Platform) -> str:
    if address_map(platform.board).find(address, 1):
        return f"{address:#x}, which refused the access"
    return f"{address:#x}, {device_at(address) or f'where {platform.board} has nothing'}"


def _stacked(cpu: Cpu) -> tuple[int, int]:
    """The LR and PC of what the exception interrupted. The handler's LR says which stack has them."""
    returning = cpu.registers[LR]
    bank = 0 if returning & 0x40 else _NON_SECURE
    is_thread = bool(returning & 8)
    uses_psp = is_thread and (cpu.special_register(bank | _CONTROL) & 2 if bank else returning & 4)
    frame = cpu.special_register(bank | (_PSP if uses_psp else _MSP))
    link, pc = cpu.words(frame + (0x14 if returning & 0x20 else 0x3C), 2)
    return link, pc
