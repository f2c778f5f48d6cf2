"""Arrays in C or C++ source, which is how firmware projects keep their models."""

import io
import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

from npusim.errors import FormatError, UsageError

SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".inc")

_COMMENT_OR_STRING = re.compile(r'/(?:/[^\n]*|\*(?s:.*?)(?:\*/|\Z))|"(?:[^"\\\n]|\\.)*+"?')
_DIRECTIVE = re.compile(r"#(?:[^\\\n]|\\(?s:.))*+")
_CAST = re.compile(r"\([\w ]*+\)")
_INITIALISER = re.compile(r"\{[\s#\\]*+([-+(\d][^{};]*+)\}")
_DECLARATOR = re.compile(r"\b(\w+)\s*\[|>\s*(\w+)\s*=?\s*\{?\s*$")  # a plain array, or a std::array
_DECLARATION_CHARACTERS = 400
_WIDTHS = {"char": 1, "short": 2, "int": 4} | {
    f"{sign}int{8 * width}_t": width for sign in ("u", "") for width in (1, 2, 4, 8)
}


class _Array(NamedTuple):
    name: str
    line: int
    content: bytes | FormatError


def looks_like_c(data: bytes) -> bool:
    return b"\0" not in data and (b"{" in data or b"0x" in data)


def pick_array(source: bytes, wanted: str | None, is_suitable: Callable[[bytes], bool], what: str) -> bytes:
    """The content of the one array that is suitable, or of the one with the wanted name or line number."""
    arrays = list(_arrays(_code(source)))
    if wanted:
        if not any(wanted in (array.name, str(array.line)) for array in arrays):
            raise UsageError(f"there is no array {wanted!r}; the file has {_listed(arrays) or 'none'}")
        arrays = [array for array in arrays if wanted in (array.name, str(array.line))]
    suitable = [array for array in arrays if isinstance(array.content, bytes) and is_suitable(array.content)]
    if len(suitable) > 1:
        raise UsageError(
            f"several arrays could be {what}: {_listed(suitable)}; give --array a name or a line number"
        )
    for array in suitable or arrays:
        if isinstance(array.content, FormatError):
            raise array.content
        if suitable:
            return array.content
    raise FormatError(f"no array holds {what}; it has {_listed(arrays) or 'no whole array of numbers'}")


def _listed(arrays: list[_Array]) -> str:
    return ", ".join(f"{array.name} (line {array.line})" for array in arrays[:20])


def _code(source: bytes) -> str:
    """The same lines without comments and strings, and with a lone `#` for each directive."""
    text = io.TextIOWrapper(io.BytesIO(source), "utf-8-sig", errors="replace").read()
    text = _COMMENT_OR_STRING.sub(lambda match: "\n" * match[0].count("\n") or " ", text)
    text = _DIRECTIVE.sub(lambda match: "#" + "\n" * match[0].count("\n"), text)
    # A file to be included between braces has only the numbers.
    return text if "{" in text else f"numbers[] = {{{text}}}"


def _arrays(text: str) -> Iterator[_Array]:
    line, counted = 1, 0
    for match in _INITIALISER.finditer(text):
        before = text[max(match.start() - _DECLARATION_CHARACTERS, 0) : match.start()]
        declaration = re.split(r"[;}]", before)[-1]
        names = ["".join(groups) for groups in _DECLARATOR.findall(declaration)]
        if not names:
            continue
        line, counted = line + text.count("\n", counted, match.start()), match.start()
        # The narrowest, since an attribute or a macro may name a wider type.
        width = min((_WIDTHS[word] for word in re.findall(r"\w+", declaration) if word in _WIDTHS), default=1)
        content: bytes | FormatError
        try:
            content = _content(match[1], width)
        except ValueError as error:
            content = FormatError(f"the array {names[-1]} at line {line} has {error}")
        yield _Array(names[-1], line, content)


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
