"""npusim runs Arm Ethos-U command streams: outputs, cycles and hazards."""
