"""Small command streams, written register by register."""

from npusim import isa
from npusim.hardware.npu import NPUS, Family

U55, U65, U85 = (NPUS[f"ethos-{name}"] for name in ("u55-128", "u65-512", "u85-256"))
INT8, INT16, INT32 = ({"signed": 1, "precision": f"B{bits}"} for bits in (8, 16, 32))


def plain_registers(npu):
    """Every register at 0, but for what makes three dense 4x6x8 int8 tensors and a unit scale."""
    registers = {name: {} for name, command in isa.command_set(npu).by_name.items() if not command.is_action}
    for name, base in ("IFM", 0x000), ("IFM2", 0x400), ("OFM", 0x800):
        registers |= {f"{name}_PRECISION": INT8, f"{name}_REGION": 1, f"{name}_BASE0": base}
        registers |= {
            f"{name}_HEIGHT0_M1": 3,
            f"{name}_WIDTH0_M1": 5,
            f"{name}_STRIDE_X": 8,
            f"{name}_STRIDE_Y": 48,
        }
    registers |= {"OFM_HEIGHT_M1": 3, "OFM_WIDTH_M1": 5, "OFM_DEPTH_M1": 7, "IFM_DEPTH_M1": 7}
    registers |= {"OFM_BLK_HEIGHT_M1": 3, "OFM_BLK_WIDTH_M1": 3, "OFM_BLK_DEPTH_M1": 7}
    registers |= {"OFM_PRECISION": INT8 | {"global_scale": 1}, "OFM_SCALE": 1, "DMA0_LEN": 16}
    registers |= {"ACTIVATION_MIN": 0xFF80, "ACTIVATION_MAX": 0x7F}
    if npu.family is Family.U85:
        return registers | {"ACC_FORMAT": {"microblock": "2X2"}, "IFM_SCALE": 1, "IFM2_SCALE": 1}
    return registers | {
        "PARALLEL_MODE": npu.cores - 1,
        "IFM_IB_END": 6,
        "AB_START": 14,
        "OPA_SCALE": 1,
        "OPB_SCALE": 1,
    }


def stream(npu, action, *mode, **changes):
    """The plain registers with these changes, one action and a stop. None leaves a register unwritten."""
    commands, words = isa.command_set(npu), []
    for name, value in (plain_registers(npu) | changes).items():
        if value is not None:
            words.append(
                commands[name].encode(**value) if isinstance(value, dict) else commands[name].encode(value)
            )
    return b"".join([*words, commands[f"OP_{action}"].encode(*mode), commands["OP_STOP"].encode()])


def decoded(npu, action, *mode, **changes):
    (operation,) = isa.decode(stream(npu, action, *mode, **changes), npu)
    return operation
