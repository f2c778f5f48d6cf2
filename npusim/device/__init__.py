"""An NPU on an address map. It runs jobs, and knows nothing of models or tensors."""

from npusim.device.address_map import AddressMap, Job, Segment
from npusim.device.device import Device
from npusim.device.registers import RegisterFile

__all__ = ["AddressMap", "Device", "Job", "RegisterFile", "Segment"]
