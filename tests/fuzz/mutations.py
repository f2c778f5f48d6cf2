"""Ways to damage bytes, text, archives and commands. Each takes a `random.Random` and returns a mutant."""

import io
import re
import struct
import zipfile

from npusim.isa.encoding import LONG, WORD

_NUMBERS = (
    *(b"0", b"-1", b"1", b"2", b"255", b"65536", b"999999", b"4294967296", b"9" * 30, b"9" * 5000),
    *(b"0.001", b"0.5", b"1e-320", b"1e308", b"1e999", b"nan", b"inf", b"0x10", b"1_0", b"\xd9\xa3"),
)
_TOKENS = (
    *(b"", b"true", b"null", b'""', b"[]", b"{}", b"[[1]]", b"{a=1}", b"1979-05-27", b'"1:9:1"', b'"*"'),
    *(
        b"[" * 2000,
        b"\0",
        b"\\u0000",
        b"\\ud800",
        b"\xff",
        b"\r",
        b"\n ",
        b"/*",
        b'"',
        b"%(",
        b"&x;",
        b"[/b]",
    ),
    *(b"\x1b[2J", b"$\\x{$", b"x" * 5000),
)


def _repeats(random):
    return range(random.choice((1, 1, 1, 2, 2, 3, 5)))


def number(random, old, bits):
    """An unsigned value near the old one, or one at which arithmetic tends to break."""
    power = 1 << random.randrange(bits)
    near = old + random.randint(-4, 4), old * 2, old // 2, old ^ power, random.randrange(20)
    far = 0, -1, -old, power, power - 1, random.getrandbits(bits)
    return random.choice(random.choice((near, near, far))) % (1 << bits)


def binary(random, data):
    mutant = bytearray(data)
    for _ in _repeats(random):
        at, luck = random.randrange(len(mutant) + 1), random.random()
        if luck < 0.9:
            width = random.choice((1, 1, 2, 4, 4, 8))
            field = slice(at - at % width, at - at % width + width)
            value = number(random, int.from_bytes(mutant[field], "little"), 8 * width)
            mutant[field] = value.to_bytes(width, "little")
        elif luck < 0.97:
            start, length = random.randrange(len(data) + 1), random.randint(1, 32)
            mutant[at : at + random.choice((0, length))] = data[start : start + length]
        else:
            del mutant[at : random.choice((at + 1, None))]
    return bytes(mutant)


def text(random, data):
    """Replaces numbers, words and lines. Half of the mutants have only other whole numbers, and so parse."""
    if random.random() < 0.5:
        for _ in range(random.randint(1, 6)):
            start, end = _span(random, rb"(?<![\w.-])\d+\b", data)
            data = b"%s%d%s" % (data[:start], number(random, 1, random.choice((8, 20, 70))), data[end:])
        return data
    for _ in _repeats(random):
        pattern = random.choice((rb"\d[\w.]*", rb"\d[\w.]*", rb"\w+", rb'"[^"\n]*"|[^\w\s]', rb".*\n"))
        start, end = _span(random, pattern, data)
        alike = data[slice(*_span(random, pattern, data))]
        new = random.choice((alike, random.choice(_NUMBERS), random.choice(_NUMBERS), random.choice(_TOKENS)))
        data = data[:start] + new + data[end:]
    return binary(random, data) if random.random() < 0.1 else data


def _span(random, pattern, data):
    spans = [match.span() for match in re.finditer(pattern, data)]
    return random.choice(spans or [(0, 0)])


def archive(random, data):
    """Damages one array of an .npz and packs it again, so that the checksums hold."""
    with zipfile.ZipFile(io.BytesIO(data)) as source:
        members = {name: source.read(name) for name in source.namelist()}
    name = random.choice([*members, *(name for name in members if name.startswith(("cmd", "npusim")))])
    header, newline, body = members[name].partition(b"\n")
    if random.random() < 0.25:
        members[name] = text(random, header) + newline + body
    elif name == "npusim.npy":
        body = text(random, body)
        members[name] = re.sub(rb"\(\d+,\)", b"(%d,)" % len(body), header) + newline + body
    else:
        members[name] = header + newline + binary(random, body)
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as target:
        for name, content in members.items():
            target.writestr(name, content)
    return packed.getvalue()


def commands(random, sequence, command_set):
    """Changes fields, mostly to values that decode, and adds, drops and swaps commands."""
    sequence, known = list(sequence), list(command_set.by_code.values())
    if random.random() < 0.3:
        sequence = [(command, _remodelled(random, command, operand)) for command, operand in sequence]
    for _ in range(random.choice((1, 2, 3, 4, 6, 10))):
        at, luck = random.randrange(len(sequence)), random.random()
        if luck < 0.3:  # modes and sizes choose the code that runs
            at = random.choice(
                [i for i, (command, _) in enumerate(sequence) if _is_decisive(command)] or [at]
            )
        command, operand = sequence[at]
        if luck < 0.8:
            sequence[at] = command, _operand(random, command, operand)
        elif luck < 0.88:
            other = random.choice([other for other in known if other.is_action == command.is_action])
            sequence.insert(at, (other, _operand(random, other, 0)))
        elif luck < 0.92:
            sequence[-1] = (
                (other := random.choice([c for c in known if c.is_action])),
                _operand(random, other, 0),
            )
        elif luck < 0.95:  # a map that lies on one spot stays in bounds, whatever its size
            name = random.choice(("IFM_STRIDE", "OFM_STRIDE", "_STRIDE"))
            sequence = [(c, 0 if name in c.name else operand) for c, operand in sequence]
        elif luck < 0.98 or len(sequence) == 1:
            sequence.append(sequence[random.choice((at, -1))])
        else:
            del sequence[at]
    return b"".join(encoded(*pair) for pair in (*sequence, (command_set["OP_STOP"], 0)))


def _is_decisive(command):
    return command.name.endswith("_M1") or any(field.modes or field.is_flag for field in command.fields)


def _remodelled(random, command, operand):
    """Many modes, sizes and addresses a little different: a sound operation that no compiler would emit."""
    for field in command.fields:
        if random.random() < (0.4 if command.is_action else 0.1) and field.name != "decomposition":
            nearby = field.number(operand) + random.choice((-16, -1, 1, 2, 16))
            value = random.choice(list(field.modes or (max(nearby, 0), random.randrange(4))))
            operand = _with(operand, field, value)
    return operand


def _with(operand, field, value):
    mask = (1 << field.width) - 1
    return operand & ~(mask << field.low) | (value & mask) << field.low


def _operand(random, command, operand):
    if not command.fields:
        return operand
    field = random.choice(command.fields)
    if field.modes and random.random() < 0.97:
        value = random.choice(list(field.modes))
    else:
        value = number(random, field.number(operand), field.width)
    return _with(operand, field, value)


def encoded(command, operand):
    words = struct.pack("<HHI", command.code, operand >> 32, operand & 0xFFFF_FFFF)
    return words if command.code & LONG else words[:WORD]
