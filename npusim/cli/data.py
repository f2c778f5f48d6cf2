"""The options that say what `-i` holds and what is true of it, for `run` and `verify`."""

import math
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray
from typer import Option

from npusim.cli.files import is_data_set, read_array, read_inputs
from npusim.dataset.preprocessing import SUFFIXES, Colour, Preprocessing, Resizing
from npusim.dataset.quantisation import quantised, range_text, real_range, suits
from npusim.dataset.scores import Classification, class_count, scoring_output
from npusim.errors import UsageError
from npusim.program import Arrays, Program, Tensor
from npusim.report.terminal import progress
from npusim.report.text import percent

MUCH_CLIPPED = 0.001  # of an array's values


@dataclass
class Samples:
    """What `-i` gave."""

    origin: str
    arrays: Arrays = field(default_factory=list)
    files: list[PurePosixPath] = field(default_factory=list)  # of a folder's images, from that folder
    notes: list[str] = field(default_factory=list)  # on what was done to them
    has_pixels: bool = False
    has_floats: bool = False


class Data(Struct, frozen=True):
    input_files: Annotated[
        list[Path] | None,
        Option(
            "--input",
            "-i",
            metavar="PATH",
            help="A .npy, raw .bin, PNG or JPEG file, once per input, in order. A folder of images, or one "
            "more leading axis, makes a data set.",
        ),
    ] = None
    value_range: Annotated[
        str | None,
        Option("--range", metavar="LOW,HIGH", help="The values that the model takes for black and white."),
    ] = None
    mean: Annotated[
        str | None, Option("--mean", metavar="R,G,B", help="Take this off pixels that are in --range.")
    ] = None
    std: Annotated[str | None, Option("--std", metavar="R,G,B", help="Then divide them by this.")] = None
    resize: Annotated[Resizing | None, Option(help="How to fit images of another size.")] = None
    colour: Annotated[
        Colour | None, Option("--colour", "--color", help="The channels that the model takes, if not RGB.")
    ] = None
    quantise: Annotated[
        bool, Option("--quantise", "--quantize", help="Float arrays hold the model's real values.")
    ] = False
    labels: Annotated[
        Path | None, Option(metavar="FILE", help="Each sample's true class, to measure accuracy.")
    ] = None
    classes: Annotated[
        Path | None, Option(metavar="FILE", help="The classes' names, which may be those of -i's folders.")
    ] = None
    scores: Annotated[
        int | None, Option(min=0, metavar="N", help="The output that scores the classes, among several.")
    ] = None

    @property
    def paths(self) -> list[Path | None]:
        return [*(self.input_files or ()), self.labels, self.classes]

    def read(self, program: Program) -> Samples | None:
        """None without `-i`."""
        samples = Samples(", ".join(map(str, self.input_files or ())))
        if self.input_files:
            samples.arrays = read_inputs(self.input_files, program, partial(self._read, samples))
        elif self.labels:
            raise UsageError("--labels needs the samples that they are for; give -i")
        for_pixels = self.mean or self.std or self.resize or self.colour
        if not (samples.has_pixels or samples.has_floats) and (
            self.value_range or self.quantise or for_pixels
        ):
            raise UsageError("the options for images and floats would do nothing, as -i gives neither")
        if for_pixels and not samples.has_pixels:
            raise UsageError("floats are taken as they are; leave out --mean, --std, --resize and --colour")
        return samples if self.input_files else None

    def _preprocessing(self, path: Path, tensor: Tensor) -> Preprocessing:
        if not self.value_range:
            hint = f" ({held})" if (held := range_text(tensor)) else ""
            raise UsageError(
                f"a model's file does not say how pixels are scaled{hint}; for {path}, give the --range that "
                "it was trained with, such as 0,1 or -1,1 or 0,255"
            )
        texts = {"range": self.value_range, "mean": self.mean or "0", "std": self.std or "1"}
        bounds, mean, std = (_numbers(option, text) for option, text in texts.items())
        return Preprocessing(bounds, mean, std, self.resize, self.colour)

    def _read(self, samples: Samples, path: Path, tensor: Tensor) -> NDArray[Any]:
        if path.suffix.lower() in SUFFIXES or path.is_dir():
            return self._images(samples, path, tensor)
        array = read_array(path, tensor)
        if array.dtype.kind == "f" and (self.quantise or self.value_range):
            return self._floats(samples, path, tensor, array)
        if array.dtype == np.uint8 and self.value_range and path.suffix.lower() == ".npy":
            return self._pixels(samples, path, tensor, array)
        if array.dtype.kind in "iu" and array.dtype.name != tensor.dtype.name and len(tensor.shape) > 2:
            raise UsageError(
                f"input {tensor.name!r} must be {tensor.dtype}, not {array.dtype}, and nothing is cast; "
                f"if {path} has pixels, keep them as uint8 and give the --range that it was trained with"
            )
        if array.dtype.kind == "f" and array.dtype.name != tensor.dtype.name and tensor.scale:
            raise UsageError(
                f"{range_text(tensor)}, and must be {tensor.dtype}, not {array.dtype}; if {path} has the "
                "real values that the model was trained on, give --quantise"
            )
        return array

    def _images(self, samples: Samples, path: Path, tensor: Tensor) -> NDArray[Any]:
        from npusim.dataset.images import ImageInput, image_files, read_images

        how = self._preprocessing(path, tensor)
        _note_pixels(samples, how, tensor)
        if not path.is_dir():
            return ImageInput(tensor, how).from_file(path)
        files = image_files(path)
        names = [PurePosixPath(*file.relative_to(path).parts) for file in files]
        if samples.files and [n.with_suffix("") for n in names] != [n.with_suffix("") for n in samples.files]:
            raise UsageError(f"{path} has other files than the folder before it, so they cannot be paired")
        samples.files = names
        with progress("Reading", len(files)) as advance:
            return read_images(files, tensor, how, advance)

    def _pixels(self, samples: Samples, path: Path, tensor: Tensor, array: NDArray[Any]) -> NDArray[Any]:
        from npusim.dataset.images import ImageInput

        how = self._preprocessing(path, tensor)
        _note_pixels(samples, how, tensor)
        return ImageInput(tensor, how).from_array(array, str(path))

    def _floats(self, samples: Samples, path: Path, tensor: Tensor, array: NDArray[Any]) -> NDArray[Any]:
        from npusim.dataset.samples import stacked

        least, most = (array.min(), array.max()) if array.size else (0, 0)
        # Beside --quantise, the range may be for another input's images.
        if self.value_range and not (self.quantise and len(self.input_files or ()) > 1):
            low, high = sorted(self._preprocessing(path, tensor).range)
            if not low - (slack := (high - low) / 1000) <= least <= most <= high + slack:
                raise UsageError(
                    f"{path} has values from {least:.3g} to {most:.3g}, which is outside --range"
                )
            if not suits(low, high, tensor):
                raise UsageError(f"--range is {self.value_range}, but {range_text(tensor)}; check it")
        samples.has_floats = True
        is_many = array.ndim > 0 and is_data_set([array], [tensor])
        if held := real_range(tensor):
            slack = tensor.scale or 0
            parts = array if is_many else [array]
            clipped = sum(np.count_nonzero((p < held[0] - slack) | (p > held[1] + slack)) for p in parts)
            if (share := clipped / (array.size or 1)) >= MUCH_CLIPPED:
                samples.notes.append(f"{percent(share)} of {path} is clipped, as {range_text(tensor)}")
            elif least < most and not suits(least, most, tensor):
                samples.notes.append(f"{path} has only {least:.3g} to {most:.3g}, but {range_text(tensor)}")
        return stacked(quantised(each, tensor) for each in array) if is_many else quantised(array, tensor)

    def classification(self, program: Program, samples: Samples | None, asked: bool) -> Classification | None:
        """None unless it is `asked` for, or an option implies it."""
        if not (asked or self.labels or self.classes or self.scores is not None):
            return None
        from npusim.dataset import labels

        output = scoring_output(program.outputs, self.scores)
        count, files = class_count(program.outputs[output]), samples.files if samples else []
        names_file, labels_file = self.classes, self.labels
        size = len(samples.arrays[0]) if samples and is_data_set(samples.arrays, program.inputs) else 1
        if labels_file and not names_file and labels.holds_class_names(labels_file, count, size):
            names_file, labels_file = labels_file, None
        names = labels.read_class_names(names_file, count) if names_file else []
        if labels_file and samples:
            named = files or [PurePosixPath(path.name) for path in self.input_files or ()][: size == 1]
            return Classification(output, names, labels.read_labels(labels_file, size, count, names, named))
        found = labels.labels_of_folders(files, names)
        if samples and names and found is None and any(len(file.parts) > 1 for file in files):
            samples.notes.append("no folder has the name of a class, so accuracy needs --labels")
        return Classification(output, names, found)


def _numbers(option: str, text: str) -> list[float]:
    try:
        return [float(part) for part in text.replace("..", ",").replace(":", ",").split(",")]
    except ValueError:
        raise UsageError(f"--{option} takes numbers with commas between them, not {text!r}") from None


def _note_pixels(samples: Samples, how: Preprocessing, tensor: Tensor) -> None:
    """A range that fills only part of the input's, or overflows it, may be the wrong one."""
    samples.has_pixels, (low, high) = True, how.bounds
    held = real_range(tensor)
    if held and not all(map(partial(math.isclose, abs_tol=(high - low) / 10), held, (low, high))):
        samples.notes.append(f"pixels go from {low:.3g} to {high:.3g}, but {range_text(tensor)}")
