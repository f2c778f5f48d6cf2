"""The command set of the Ethos-U55 and U65."""

from npusim.isa import common_commands as common
from npusim.isa.encoding import CommandSet, flag, long, numbered, parameter, payload, short

_ROUNDING = parameter("rounding", 15, 14, numbered("DOUBLE", "TRUNCATE", "NATURAL"))
_ACTIVATIONS = {0: "RELU", 3: "TANH", 4: "SIGMOID"} | {16 + n: f"TABLE_{n}" for n in range(8)}
_CLIP_RANGES = {0: "OFM_PRECISION", 2: "UINT8", 3: "INT8", 5: "INT16"}
_INPUT = (common.SIGNED, common.IFM_PRECISION, common.LAYOUT)
_DMA_SIDE = (common.REGION, common.DMA_INTERNAL, common.DMA_STRIDE_MODE)
_BANK = parameter("bank", 5, 0)

COMMANDS = CommandSet(
    "Ethos-U55 or U65",
    (
        *common.COMMANDS,
        short(0x002, "OP_CONV"),
        short(0x005, "OP_POOL", parameter("mode", 2, 0, common.POOLING_MODES)),
        short(0x006, "OP_ELEMENTWISE", parameter("mode", 5, 0, common.ELEMENTWISE_MODES)),
        short(0x011, "OP_DMA_WAIT", parameter("outstanding", 3, 0)),
        short(0x012, "OP_KERNEL_WAIT", parameter("outstanding", 1, 0)),
        short(
            0x105,
            "IFM_PRECISION",
            *_INPUT,
            parameter("scale_mode", 9, 8, numbered("OPA_OPB_16", "OPA_32", "OPB_32")),
            _ROUNDING,
        ),
        short(0x10D, "IFM_IB_END", _BANK),
        short(
            0x114,
            "OFM_PRECISION",
            common.SIGNED,
            common.OFM_PRECISION,
            common.LAYOUT,
            common.GLOBAL_SCALE,
            _ROUNDING,
        ),
        short(0x115, "OFM_BLK_WIDTH_M1", parameter("value", 5, 0)),
        short(0x116, "OFM_BLK_HEIGHT_M1", parameter("value", 4, 0)),
        short(0x117, "OFM_BLK_DEPTH_M1", parameter("value", 6, 0)),
        short(0x123, "PARALLEL_MODE", flag("dual_core", 0)),
        short(0x124, "ACC_FORMAT", parameter("format", 1, 0, numbered("I32", "I40", "F16"))),
        short(
            0x125,
            "ACTIVATION",
            parameter("function", 4, 0, _ACTIVATIONS),
            parameter("clip", 14, 12, _CLIP_RANGES),
        ),
        short(0x12D, "AB_START", _BANK),
        short(0x12F, "BLOCKDEP", parameter("jobs", 1, 0)),
        short(0x130, "DMA0_SRC_REGION", *_DMA_SIDE),
        short(0x131, "DMA0_DST_REGION", *_DMA_SIDE),
        short(
            0x180,
            "IFM2_BROADCAST",
            flag("h", 0),
            flag("w", 1),
            flag("c", 2),
            flag("swap", 6),
            flag("scalar", 7),
        ),
        short(0x181, "IFM2_SCALAR", common.TENSOR_VALUE),
        short(0x185, "IFM2_PRECISION", *_INPUT),
        short(0x18D, "IFM2_IB_START", _BANK),
        long(0x024, "OFM_SCALE", payload("multiplier", 31, 0), common.SHIFT),
        long(0x025, "OPA_SCALE", payload("multiplier", 31, 0), common.SHIFT),
        long(0x026, "OPB_SCALE", payload("multiplier", 15, 0)),
        long(0x033, "DMA0_SKIP0", common.STRIDE),
        long(0x034, "DMA0_SKIP1", common.STRIDE),
        long(0x092, "SCALE1_BASE", common.ADDRESS),
        long(0x093, "SCALE1_LENGTH", common.SCALE_LENGTH),
    ),
)
