"""Sizes as people write them."""

import re
from decimal import Decimal

KIB = 1024

_SIZE = re.compile(r"(\d{1,15}(?:\.\d{1,15})?)\s*(?:([kmg])i?)?b?")
_HEXADECIMAL = re.compile(r"0x[0-9a-f]{1,15}")
_FACTORS = {None: 1, "k": KIB, "m": KIB**2, "g": KIB**3}


def byte_count(text: str) -> int | None:
    """Read `1000`, `0x4000`, `64K`, `64 KiB` or `1.5MB`. K is always 1,024, as it is for Vela and linkers."""
    text = text.strip().lower().replace("_", "")
    if _HEXADECIMAL.fullmatch(text):
        return int(text, 16)
    size = _SIZE.fullmatch(text)
    return int(Decimal(size[1]) * _FACTORS[size[2]]) if size else None
