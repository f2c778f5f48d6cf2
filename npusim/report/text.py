"""Figures and names in words, the same in every kind of report."""

import re
from collections.abc import Sequence

LATENCY_PARTS = {"npu_ms": "NPU", "cpu_ms": "CPU", "driver_ms": "driver"}


def printable(text: str) -> str:
    """With control characters spelled out, so that a name cannot steer a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def byte_size(count: float) -> str:
    if abs(count) < 1024:
        return f"{count:.0f} B"
    return f"{count / 1024:.1f} KiB" if abs(count) < 1024**2 else f"{count / 1024**2:.2f} MiB"


def duration(milliseconds: float) -> str:
    if milliseconds < 0.1:
        return f"{milliseconds * 1000:.2f} us"
    return f"{milliseconds:,.{3 if milliseconds < 10 else 1}f} ms"


def energy(microjoules: float) -> str:
    return f"{microjoules:.3g} uJ" if microjoules < 999.5 else f"{microjoules / 1000:,.2f} mJ"


def percent(share: float) -> str:
    return f"{share:.1%}" if share < 0.1 else f"{share:.0%}"


def dimensions(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "scalar"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def clipped(text: str, width: int) -> str:
    """For text whose start says the most, such as an operator's name."""
    text = printable(text)
    return text if len(text) <= width else f"{text[: width - 3]}..."


# The last parts of TensorFlow's names say which operators were fused, which tells no two layers apart.
_FUSED = re.compile(
    r"/(Relu6?|BiasAdd|Conv2D|MatMul|(Fused)?BatchNorm|ReadVariableOp|resource|FakeQuant\w{0,30}|act_quant"
    r"|(?<=/depthwise/)depthwise)[V_]?\d*$"
)


def short_name(name: str, width: int = 40) -> str:
    """Shorten a name such as `model/block_1/conv/Relu6;model/block_1/bn/FusedBatchNormV3;...`."""
    name = printable(name)
    if len(name) <= width:
        return name
    name = (name.split(";")[0] or name)[-10 * width :]
    while (stem := _FUSED.sub("", name)) not in ("", name):
        name = stem
    while len(name) > width and "/" in name.strip("/"):
        name = name.partition("/")[2]
    return name if len(name) <= width else f"...{name[3 - width :]}"
