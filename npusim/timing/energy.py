"""Energy: counted activity, times whatever coefficients the system gives. npusim has none of its own."""

from collections.abc import Mapping
from typing import NamedTuple

from npusim.hardware.system import System
from npusim.timing.latency import Latency

_PICO = 1e-6  # microjoules in a picojoule
_MILLIWATT_MS = 1.0  # and in a milliwatt for a millisecond


class EnergyTerm(NamedTuple):
    amount: float
    unit: str
    key: str  # of its coefficient
    microjoules: float | None  # None if the system does not give that


def energy_terms(
    system: System, macs: int, moved: Mapping[str, tuple[int, int]], latency: Latency
) -> dict[str, EnergyTerm]:
    """By what is counted. `moved` has the bytes that the NPU reads from each memory, and writes to it."""
    settings, cpu_ms = system.settings(), latency.cpu_ms + latency.driver_ms

    def term(amount: float, unit: str, key: str) -> EnergyTerm:
        scale, coefficient = _MILLIWATT_MS if unit == "ms" else _PICO, settings.get(key)
        return EnergyTerm(amount, unit, key, None if coefficient is None else amount * coefficient * scale)

    terms = {"macs": term(macs, "MACs", "energy.mac_pj")}
    for name, (read, written) in moved.items():
        terms[f"{name}_read_bytes"] = term(read, "bytes", f"{name}.read_pj")
        terms[f"{name}_write_bytes"] = term(written, "bytes", f"{name}.write_pj")
    return terms | {
        "npu_active_ms": term(latency.npu_ms, "ms", "energy.npu_active_mw"),
        "npu_idle_ms": term(cpu_ms, "ms", "energy.npu_idle_mw"),
        "cpu_active_ms": term(cpu_ms, "ms", "energy.cpu_active_mw"),
        "cpu_idle_ms": term(latency.npu_ms, "ms", "energy.cpu_idle_mw"),
    }
