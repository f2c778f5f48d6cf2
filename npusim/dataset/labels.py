"""The names of a classifier's classes, and the true class of each sample."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.typing import NDArray

from npusim.errors import FormatError, UsageError
from npusim.formats.limits import read_file
from npusim.storage import StrPath

Classes = NDArray[np.int64]

_NUMBER = re.compile(r"[-+]?\d+(\.\d*)?([eE]\+?\d+)?", re.ASCII)  # as numpy and spreadsheets save one
_IMAGE = re.compile(r"\.(png|jpe?g)\b", re.IGNORECASE)
_HEADINGS = "label", "class"


def read_class_names(path: StrPath, count: int) -> list[str]:
    """One for each line, in the order of the model's scores. The lines may be numbered from 0."""
    lines = _lines(Path(path))
    if len(lines) != count:
        hint = "; is its first class the background?" if len(lines) + 1 == count else ""
        raise UsageError(f"{path} names {len(lines):,} classes, and the model scores {count:,}{hint}")
    numbered = [re.fullmatch(rf"{number}[\s:,;]+(.+)", line) for number, line in enumerate(lines)]
    names = [match[1] for match in numbered if match] if all(numbered) else lines
    return [name.strip('"') for name in names]


def holds_class_names(path: StrPath, count: int, samples: int = 0) -> bool:
    """Whether a file of "labels" is the list of class names that so often goes by that name."""
    if Path(path).suffix.lower() == ".npy" or len(lines := _lines(Path(path))) != count:
        return False
    names = read_class_names(path, count)
    if samples == count and len(set(names)) < count:  # some samples share a class
        return False
    last_cells = (re.split(r"[,;\t]", name)[-1].strip() for name in names)
    return not (any(map(_NUMBER.fullmatch, last_cells)) or any(map(_IMAGE.search, lines)))


def labels_of_folders(files: Sequence[PurePosixPath], names: Sequence[str]) -> Classes | None:
    """From the folder that each file is in. None if no folder has the name of a class."""
    folders = [_composed(file.parts[0]) if len(file.parts) > 1 else "" for file in files]
    if set(names).isdisjoint(folders):
        return None
    for file, folder in zip(files, folders, strict=True):
        if folder not in names:
            raise UsageError(f"{file} is in no folder with the name of a class; move it, or give --labels")
    return _classes(folders, len(names), names, "the folders")


def read_labels(
    path: StrPath, samples: int, count: int, names: Sequence[str] = (), files: Sequence[PurePosixPath] = ()
) -> Classes:
    """The true class of each of the `samples`, among `count` classes.

    The file has a class for each sample in order, or else rows of a file's name and its class.
    """
    path = Path(path)
    if path.suffix.lower() == ".npy":
        labels = _array_labels(path, count)
    else:
        lines = _lines(path)
        if files and (by_file := _by_file(path, lines, files)):
            return _classes(by_file, count, names, str(path))
        labels = [line.strip(',;\t" ') for line in lines]
        if len(labels) == samples + 1 and not (labels[0] in names or _NUMBER.fullmatch(labels[0])):
            del labels[0]  # a heading
    if len(labels) != samples:
        raise UsageError(
            f"{path} has {len(labels):,} labels for {samples:,} samples; give each sample's true class, "
            "or give the names of the classes as --classes"
        )
    if list(files) != sorted(files, key=_by_number):
        raise UsageError(
            f"the order of {path} is unclear, as the files sort differently by name and by number; "
            "begin each line with its file's name"
        )
    return _classes(labels, count, names, str(path))


def _by_number(file: PurePosixPath) -> list[str]:
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(20), part) for part in file.parts]


def _lines(path: Path) -> list[str]:
    """Without those that are blank, or that a spreadsheet wrote for an empty row."""
    try:
        text = read_file(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise FormatError(f"{path} is not UTF-8 text; save it as that") from None
    return [_composed(line.strip()) for line in text.splitlines() if line.strip(",;\t \xa0\x1a")]


def _composed(text: object) -> str:
    """macOS spells an accent in a file's name as a character of its own."""
    return unicodedata.normalize("NFC", str(text))


def _array_labels(path: Path, count: int) -> list[str]:
    try:
        array = np.load(path)
    except Exception as error:  # numpy evaluates the header, which can fail in any way that Python can
        raise FormatError(f"cannot read {path} as an array: {error}") from None
    if array.shape[1:] == (count,) and np.isin(array, (0, 1)).all() and (array.sum(1) == 1).all():
        array = array.argmax(1)  # one-hot
    if array.size != len(np.atleast_1d(array)):
        raise UsageError(
            f"{path} has the shape {array.shape}; give a class, or a one-hot row, for each sample"
        )
    return list(map(str, array.ravel().tolist()))


def _by_file(path: Path, lines: list[str], files: Sequence[PurePosixPath]) -> list[str] | None:
    """Each file's label, if the lines name files. Lines for other files, and headings, are passed over."""
    keys = [list(map(_composed, (file, file.name, file.stem))) for file in files]
    uses = Counter(key for own in keys for key in set(own))
    numbers = {key: number for number, own in enumerate(keys) for key in own if uses[key] == 1}

    def number_of(cell: str) -> int | None:
        parts = cell.replace("\\", "/").split("/")  # the path may begin above the folder
        tails = ("/".join(parts[start:]) for start in range(len(parts)))
        return next((numbers[tail] for tail in tails if tail in numbers), None)

    def pairs(delimiter: str) -> list[tuple[int, list[str]]]:
        rows = [row for line in lines if len(row := _cells(line, delimiter)) > 1]
        # The files are in the first column, unless their suffixes show another.
        column = next((n for row in rows[-1:] for n, cell in enumerate(row) if _IMAGE.search(cell)), 0)
        headed = [n for row in rows[:1] for n, cell in enumerate(row) if cell.lower() in _HEADINGS]
        named = ((number_of(row[column]), row) for row in rows if len(row) > column)
        return [
            (number, row[headed[0] :][:1] if len(headed) == 1 else row[:column] + row[column + 1 :])
            for number, row in named
            if number is not None
        ]

    labels: dict[int, str] = {}
    for number, cells in max(map(pairs, ",;\t "), key=len):
        if len(cells) != 1:
            raise UsageError(
                f"{path} has {len(cells)} cells beside {files[number]}; give only its class, or head that "
                "column 'label'"
            )
        if labels.setdefault(number, cells[0]) != cells[0]:
            raise UsageError(f"{path} gives {files[number]} two classes, {labels[number]} and {cells[0]}")
    if labels and (missing := [file for number, file in enumerate(files) if number not in labels]):
        raise UsageError(f"{path} has no label for {missing[0]} (files without one: {len(missing):,})")
    return [labels[number] for number in range(len(labels))] or None


def _cells(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":  # which a file's name and a class's may both have
        named = re.fullmatch(rf"(?P<file>.*?{_IMAGE.pattern}) +(?P<label>.+)", line, _IMAGE.flags)
        return [named["file"], named["label"]] if named else line.split(maxsplit=1)
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return []
    while cells and not cells[-1].strip():
        del cells[-1]
    return [cell.strip() for cell in cells]


def _classes(labels: Sequence[str], count: int, names: Sequence[str], origin: str) -> Classes:
    """All are names, or else all are numbers: classes may well be named with digits."""
    if set(labels) <= set(names):
        if twice := next((name for name, n in Counter(names).items() if n > 1 and name in labels), None):
            raise UsageError(f"two classes are named {twice!r}, which {origin} gives; use their numbers")
        numbers = {name: number for number, name in enumerate(names)}
        return np.array([numbers[label] for label in labels], np.int64)
    for label in sorted(labels, key=names.__contains__):
        if not _NUMBER.fullmatch(label) or float(label) % 1:
            fix = (
                "which is none of --classes"
                if names
                else "so give the classes' names, in order, as --classes"
            )
            raise UsageError(f"{origin} has the label {label!r}, {fix}")
        if not 0 <= float(label) < count:
            raise UsageError(f"{origin} has the label {label}, and the classes go from 0 to {count - 1}")
    return np.array(labels, float).astype(np.int64)
