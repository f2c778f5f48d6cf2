"""Arrays in C or C++ source, which is how firmware projects keep their models."""

import io
import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

from npusim.errors import FormatError, UsageError

SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".inc")

_STRING = r'"(?:[^"\\\n]|\\(?s:.))*+"'
_COMMENT = r"/(?:/[^\n]*|\*(?s:.*?)(?:\*/|\Z))"
_COMMENT_OR_STRING = re.compile(rf"{_COMMENT}|{_STRING}?")
_STRINGS = re.compile(rf"(?<=[={{])\s*+((?:{_STRING}\s*+)++)(?=[;}}])")  # adjacent ones, which C joins
_ESCAPE = re.compile(rb"\\(?:x([0-9a-fA-F]{1,2})|([0-7]{1,3})|((?s:.)))")
_ESCAPED = {b"\n": b""} | {bytes([k]): bytes([v]) for k, v in zip(b"abfnrtv", b"\a\b\f\n\r\t\v", strict=True)}
_DIRECTIVE = re.compile(r"#(?:[^\\\n]|\\(?s:.))*+")
_CAST = re.compile(r"\([\w ]*+\)")
_INITIALISER = re.compile(r"\{[\s#\\]*+([-+(\d][^{};]*+)\}")
_DECLARATOR = re.compile(r"\b(\w+)\s*\[|>\s*(\w+)\s*=?\s*\{?\s*$")  # a plain array, or a std::array
_DECLARATION_CHARACTERS = 400
_WIDTHS = {"char": 1, "short": 2, "int": 4, "long": 4} | {
    name.format(8 * width): width for name in ("uint{}_t", "int{}_t", "u{}", "s{}") for width in (1, 2, 4, 8)
}


class CArray(NamedTuple):
    name: str
    line: int
    content: bytes | FormatError

    def __str__(self) -> str:
        return f"{self.name} (line {self.line})"


def looks_like_c(data: bytes) -> bool:
    return b"\0" not in data and any(sign in data for sign in (b"{", b"0x", b"\\x"))


class CSource:
    """The arrays of integers in one file. The preprocessor is not run."""

    def __init__(self, source: bytes) -> None:
        text = io.TextIOWrapper(io.BytesIO(source), "utf-8-sig", errors="replace").read()
        self.text = _COMMENT_OR_STRING.sub(lambda m: m[0] if m[0][0] == '"' else _blank(m), text)
        self.arrays = sorted([*_number_arrays(self.text), *_string_arrays(self.text)], key=lambda a: a.line)

    def pick(self, wanted: str | None, is_suitable: Callable[[bytes], bool], what: str, option: str) -> bytes:
        """The content of the one suitable array, or of the one with the wanted name or line number."""
        arrays = [array for array in self.arrays if wanted in (None, array.name, str(array.line))]
        if wanted and not arrays:
            raise UsageError(f"there is no array {wanted!r}; the file has {_listed(self.arrays) or 'none'}")
        suitable = [a for a in arrays if isinstance(a.content, bytes) and is_suitable(a.content)]
        if len(suitable) > 1:
            raise UsageError(
                f"several arrays could be {what}: {_listed(suitable)}; give {option} a name or a line number"
            )
        for array in suitable or arrays:
            if isinstance(array.content, FormatError):
                raise array.content
            if suitable:
                return array.content
        raise FormatError(f"no array holds {what}; it has {_listed(arrays) or 'no whole array of numbers'}")


def _listed(arrays: list[CArray]) -> str:
    return ", ".join(map(str, arrays[:20]))


def _blank(match: re.Match[str]) -> str:
    """What stands in for some text, so that lines keep their numbers."""
    return "\n" * match[0].count("\n") or " "


def _number_arrays(text: str) -> Iterator[CArray]:
    text = _DIRECTIVE.sub(lambda match: "#" + _blank(match), _COMMENT_OR_STRING.sub(_blank, text))
    if "{" not in text and ";" not in text:  # a file to be included between braces has only the numbers
        text = f"numbers[] = {{{text}}}"
    for name, line, declaration, numbers in _declared(_INITIALISER, text):
        # The narrowest, since an attribute or a macro may name a wider type.
        width = min((_WIDTHS[word] for word in re.findall(r"\w+", declaration) if word in _WIDTHS), default=1)
        try:
            yield CArray(name, line, _content(numbers, width).ljust(width * _length(declaration), b"\0"))
        except ValueError as error:
            yield CArray(name, line, FormatError(f"the array {name} at line {line} has {error}"))


def _length(declaration: str) -> int:
    """The elements that it declares, or 0. C fills with zeros those that the initialiser leaves out."""
    lengths = re.findall(r"\w\s*\[\s*([1-9]\d{0,6})\s*\]", declaration)
    return int(lengths[-1]) if lengths else 0


def _string_arrays(text: str) -> Iterator[CArray]:
    def unescaped(match: re.Match[bytes]) -> bytes:
        hexadecimal, octal, other = match.groups()
        if other:
            return _ESCAPED.get(other, other)
        return bytes([int(hexadecimal, 16) if hexadecimal else int(octal, 8) & 0xFF])

    for name, line, _, strings in _declared(_STRINGS, text):
        pieces = (_ESCAPE.sub(unescaped, piece[1:-1].encode()) for piece in re.findall(_STRING, strings))
        yield CArray(name, line, b"".join(pieces))


def _declared(initialiser: re.Pattern[str], text: str) -> Iterator[tuple[str, int, str, str]]:
    """Each array that has such an initialiser: its name, line, declaration and elements."""
    line, counted = 1, 0
    for match in initialiser.finditer(text):
        before = text[max(match.start() - _DECLARATION_CHARACTERS, 0) : match.start()]
        declaration = re.split(r"[;}]", before)[-1]
        if names := ["".join(groups) for groups in _DECLARATOR.findall(declaration)]:
            line, counted = line + text.count("\n", counted, match.start()), match.start()
            yield names[-1], line, declaration, match[1]


def _content(numbers: str, width: int) -> bytes:
    @cache  # a model of millions of bytes has only 256 spellings
    def element(literal: str) -> bytes:
        digits = literal.rstrip("uUlL")
        try:
            value = int(digits, 8 if re.fullmatch(r"[-+]?0\d+", digits) else 0)
            return value.to_bytes(width, "little", signed=value < 0)
        except (ValueError, OverflowError):
            raise ValueError(f"{literal[:20]!r}, which is not an integer of {8 * width} bits") from None

    # A directive among the numbers is left to be refused: it may choose between them.
    lines = _CAST.sub("", numbers).rstrip("# \t\n").replace(",", " ").replace("\\", " ").splitlines()
    return b"".join([b"".join(map(element, line.split())) for line in lines])
