"""The command set of the Ethos-U85."""

from npusim.isa import common_commands as common
from npusim.isa.encoding import CommandSet, flag, long, numbered, parameter, payload, short

_POOLING_MODES = common.POOLING_MODES | {3: "SUM", 4: "NONE", 5: "MIN", 6: "ARGMAX_X", 7: "ARGMAX_Y"}
_ELEMENTWISE_MODES = (
    common.ELEMENTWISE_MODES
    | {10: "LSR", 11: "DIV", 16: "CMP_EQ", 17: "CMP_NE", 18: "CMP_GE", 19: "CMP_GT"}
    | {33: "AND", 34: "OR", 35: "XOR", 36: "NOT", 42: "AND_NOT"}
)
_ACTIVATIONS = {0: "NONE", 1: "U8_U8", 4: "S8_S8", 5: "S8_S16", 7: "S8_S32"}
_ACTIVATIONS |= {8: "S16_S16", 9: "S16_S32", 10: "TANH", 11: "SIGMOID"}
_ROUNDINGS = numbered("DOUBLE", "NATURAL", "DOUBLE_ASYMMETRIC", "SYMMETRIC", "TOWARD_ZERO", "FLOOR")

_STORAGE = parameter("storage", 15, 14, numbered("TILE2X2", "TILE3X1", "CHAINED", "NONE"))
_INPUT = (common.SIGNED, common.IFM_PRECISION, common.LAYOUT, _STORAGE)
_BROADCAST = parameter("mode", 3, 0, numbered("NONE", "H", "W", "HW", "C", "HC", "WC", "HWC", "SCALAR"))
_SCALE = (payload("multiplier", 30, 0), common.SHIFT, parameter("dbl_rnd", 10, 6))
_INPUT_SCALE = (*_SCALE, parameter("rounding", 13, 13, numbered("DOUBLE", "NATURAL")))
_RESIZE_STEP = (
    parameter("whole", 3, 0),
    payload("fraction", 10, 0),
    parameter("block_whole", 14, 4),
    payload("block_fraction", 26, 16),
)
_INDEXED = flag("indexed", 11)

COMMANDS = CommandSet(
    "Ethos-U85",
    (
        *common.COMMANDS,
        short(0x002, "OP_CONV", flag("weights_ifm2", 0)),
        short(0x005, "OP_POOL", parameter("mode", 2, 0, _POOLING_MODES)),
        short(0x006, "OP_ELEMENTWISE", parameter("mode", 5, 0, _ELEMENTWISE_MODES)),
        short(0x007, "OP_RESIZE", parameter("mode", 1, 0, numbered("BILINEAR", "REPLICATE", "NEAREST"))),
        short(0x011, "OP_DMA_WAIT", parameter("outstanding", 1, 0)),
        short(0x012, "OP_KERNEL_WAIT", parameter("outstanding", 0, 0)),
        short(0x105, "IFM_PRECISION", *_INPUT),
        short(0x108, "IFM_BROADCAST", _BROADCAST),
        short(
            0x114,
            "OFM_PRECISION",
            common.SIGNED,
            common.OFM_PRECISION,
            common.LAYOUT,
            common.GLOBAL_SCALE,
            parameter("reverse", 10, 9, numbered("NONE", "H", "W", "C")),
            parameter("transpose", 13, 11, {0: "HWC", 1: "WHC", 2: "HCW", 3: "WCH", 6: "CHW", 7: "CWH"}),
            _STORAGE,
        ),
        short(0x115, "OFM_BLK_WIDTH_M1", parameter("value", 6, 0)),
        short(0x116, "OFM_BLK_HEIGHT_M1", parameter("value", 6, 0)),
        short(0x117, "OFM_BLK_DEPTH_M1", parameter("value", 9, 0)),
        short(
            0x124,
            "ACC_FORMAT",
            parameter("format", 1, 0, numbered("I32", "I48")),
            parameter("start", 5, 4, numbered("ZERO", "KEEP", "IFM2")),
            flag("no_output", 6),
            parameter("microblock", 10, 8, numbered("1X1", "1X2", "1X4", "2X2", "2X4", "4X4")),
        ),
        short(
            0x125,
            "ACTIVATION",
            parameter("function", 4, 0, _ACTIVATIONS),
            parameter("table", 7, 5),
            flag("no_clamp", 12),
        ),
        short(0x12A, "RESIZE_X_SCALE_N_M1", parameter("value", 10, 0)),
        short(0x12B, "RESIZE_Y_SCALE_N_M1", parameter("value", 10, 0)),
        short(0x12C, "RESIZE_X_OFFSET", parameter("value", 11, 0, signed=True)),
        short(0x12D, "RESIZE_Y_OFFSET", parameter("value", 11, 0, signed=True)),
        short(0x12E, "WEIGHT_FORMAT", flag("fast", 0), flag("sparse", 4)),
        short(0x12F, "BLOCKDEP", parameter("jobs", 2, 0)),
        short(0x130, "DMA0_SRC_REGION", common.REGION, common.DMA_INTERNAL, common.DMA_STRIDE_MODE, _INDEXED),
        short(0x131, "DMA0_DST_REGION", common.REGION, common.DMA_INTERNAL, _INDEXED),
        short(0x134, "DMA0_IDX_REGION", common.REGION),
        short(0x180, "IFM2_BROADCAST", _BROADCAST),
        short(0x185, "IFM2_PRECISION", *_INPUT),
        long(0x024, "OFM_SCALE", *_SCALE, parameter("rounding", 15, 13, _ROUNDINGS)),
        long(0x025, "IFM_SCALE", *_INPUT_SCALE),
        long(0x026, "IFM2_SCALE", *_INPUT_SCALE),
        long(0x027, "OP_SCALAR", payload("value", 31, 0, signed=True)),
        long(0x033, "DMA0_SRC_STRIDE0", common.STRIDE),
        long(0x034, "DMA0_SRC_STRIDE1", common.STRIDE),
        long(0x035, "DMA0_DST_STRIDE0", common.STRIDE),
        long(0x036, "DMA0_DST_STRIDE1", common.STRIDE),
        long(0x037, "DMA0_IDX", common.ADDRESS),
        long(0x038, "DMA0_IDX_MAX", payload("value", 30, 0)),
        long(0x039, "DMA0_IDX_SKIP1", common.STRIDE),
        long(0x092, "WEIGHT2_BASE", common.ADDRESS),
        long(0x093, "WEIGHT2_LENGTH", common.LENGTH),
        long(0x094, "WEIGHT3_BASE", common.ADDRESS),
        long(0x095, "WEIGHT3_LENGTH", common.LENGTH),
        long(0x096, "RESIZE_X_STEP", *_RESIZE_STEP),
        long(0x097, "RESIZE_Y_STEP", *_RESIZE_STEP),
        long(0x100, "OP_BRANCH", payload("target", 31, 0), flag("conditional", 0)),
    ),
)
