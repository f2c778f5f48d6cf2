"""The commands and fields that all three families encode alike."""

from npusim.isa.encoding import Command, flag, long, numbered, parameter, payload, short

ADDRESS = payload("address", 39, 0)
STRIDE = payload("stride", 39, 0, signed=True)
LENGTH = payload("length", 31, 0)
SCALE_LENGTH = payload("length", 19, 0)
REGION = parameter("region", 2, 0)
VALUE = parameter("value", 15, 0)
TENSOR_VALUE = parameter("bits", 15, 0)  # signed if its tensor is
SHIFT = parameter("shift", 5, 0)

SIGNED = flag("signed", 0)
_PRECISIONS = numbered("B8", "B16", "B32", "B64")
IFM_PRECISION = parameter("precision", 3, 2, _PRECISIONS)
OFM_PRECISION = parameter("precision", 2, 1, _PRECISIONS)
LAYOUT = parameter("layout", 7, 6, numbered("NHWC", "NHCWB16"))
GLOBAL_SCALE = flag("global_scale", 8)

DMA_INTERNAL = flag("internal", 8)
DMA_STRIDE_MODE = parameter("stride_mode", 10, 9, numbered("1D", "2D", "3D"))

POOLING_MODES = numbered("MAX", "AVERAGE", "REDUCE_SUM")
ELEMENTWISE_MODES = numbered("MUL", "ADD", "SUB", "MIN", "MAX", "LRELU", "ABS", "CLZ", "SHR", "SHL")


def _feature_map(name: str, base: int) -> list[Command]:
    """IFM, OFM and IFM2 have the same registers, each from its own base opcode."""
    return [
        short(0x10A + base, f"{name}_WIDTH0_M1", VALUE),
        short(0x10B + base, f"{name}_HEIGHT0_M1", VALUE),
        short(0x10C + base, f"{name}_HEIGHT1_M1", VALUE),
        short(0x10F + base, f"{name}_REGION", REGION),
        *(long(base + tile, f"{name}_BASE{tile}", ADDRESS) for tile in range(4)),
        long(0x004 + base, f"{name}_STRIDE_X", STRIDE),
        long(0x005 + base, f"{name}_STRIDE_Y", STRIDE),
        long(0x006 + base, f"{name}_STRIDE_C", STRIDE),
    ]


COMMANDS = (
    short(0x000, "OP_STOP", parameter("mask", 15, 0)),
    short(0x001, "OP_IRQ", parameter("mask", 15, 0)),
    short(0x003, "OP_DEPTHWISE"),
    short(0x010, "OP_DMA_START"),
    short(0x013, "OP_PMU_MASK", flag("enable", 0)),
    *_feature_map("IFM", 0x00),
    *_feature_map("OFM", 0x10),
    *_feature_map("IFM2", 0x80),
    short(0x100, "IFM_PAD_TOP", parameter("value", 6, 0)),
    short(0x101, "IFM_PAD_LEFT", parameter("value", 6, 0)),
    short(0x102, "IFM_PAD_RIGHT", parameter("value", 7, 0)),
    short(0x103, "IFM_PAD_BOTTOM", parameter("value", 7, 0)),
    short(0x104, "IFM_DEPTH_M1", VALUE),
    short(0x107, "IFM_UPSCALE", parameter("mode", 1, 0, numbered("NONE", "NEAREST", "ZEROS"))),
    short(0x109, "IFM_ZERO_POINT", TENSOR_VALUE),
    short(0x111, "OFM_WIDTH_M1", VALUE),
    short(0x112, "OFM_HEIGHT_M1", VALUE),
    short(0x113, "OFM_DEPTH_M1", VALUE),
    short(0x118, "OFM_ZERO_POINT", TENSOR_VALUE),
    short(0x120, "KERNEL_WIDTH_M1", VALUE),
    short(0x121, "KERNEL_HEIGHT_M1", VALUE),
    short(
        0x122,
        "KERNEL_STRIDE",
        flag("x_low", 0),  # low and high are the two bits of the stride less one
        flag("y_low", 1),
        flag("part_kernel", 2),
        flag("x_dilated", 3),
        flag("y_dilated", 4),
        parameter("decomposition", 5, 5, numbered("8X8", "4X4")),
        flag("x_high", 6),
        flag("y_high", 9),
    ),
    short(0x126, "ACTIVATION_MIN", TENSOR_VALUE),
    short(0x127, "ACTIVATION_MAX", TENSOR_VALUE),
    short(0x128, "WEIGHT_REGION", REGION),
    short(0x129, "SCALE_REGION", REGION),
    short(0x132, "DMA0_SIZE0", VALUE),
    short(0x133, "DMA0_SIZE1", VALUE),
    short(0x189, "IFM2_ZERO_POINT", TENSOR_VALUE),
    long(0x020, "WEIGHT_BASE", ADDRESS),
    long(0x021, "WEIGHT_LENGTH", LENGTH),
    long(0x022, "SCALE_BASE", ADDRESS),
    long(0x023, "SCALE_LENGTH", SCALE_LENGTH),
    long(0x030, "DMA0_SRC", ADDRESS),
    long(0x031, "DMA0_DST", ADDRESS),
    long(0x032, "DMA0_LEN", payload("length", 39, 0)),
    long(0x090, "WEIGHT1_BASE", ADDRESS),
    long(0x091, "WEIGHT1_LENGTH", LENGTH),
)
