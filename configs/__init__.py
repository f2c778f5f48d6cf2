"""Memory-system presets and example studies, installed as `npusim.configs`."""
