"""PNG and JPEG files as a model's input. Nothing is done to them that the user did not ask for."""

import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from npusim.dataset.preprocessing import SUFFIXES, Colour, Preprocessing, Resizing
from npusim.dataset.quantisation import quantised, range_text, suits
from npusim.dataset.samples import stacked
from npusim.errors import FormatError, UsageError
from npusim.performance import replace
from npusim.program import Tensor
from npusim.storage import StrPath

_CHANNELS = 1, 3, 4  # grey, RGB and RGBA
_OTHER_IMAGES = re.compile(r"\.(avif|bmp|gif|hei[cf]|p[bgp]m|tiff?|webp)")


def image_files(folder: StrPath) -> list[Path]:
    """All in a folder and those below it, sorted by name. Hidden files, and any but images, are left out."""
    found, seen = list[Path](), set()
    for parent, folders, names in os.walk(folder, onerror=_unreadable, followlinks=True):
        real = os.path.realpath(parent)
        is_new = real not in seen  # links may form a loop
        seen.add(real)
        folders[:] = [name for name in sorted(folders) if is_new and not name.startswith((".", "__MACOSX"))]
        found += (Path(parent, name) for name in names if is_new and not name.startswith("."))
    if others := sorted(path for path in found if _OTHER_IMAGES.fullmatch(path.suffix.lower())):
        raise UsageError(
            f"{others[0]} is neither PNG nor JPEG, and to skip it would change the results; convert it, or "
            f"move it away (there are {len(others):,} such files)"
        )
    if not (images := sorted(path for path in found if path.suffix.lower() in SUFFIXES)):
        raise UsageError(f"{folder} holds no PNG or JPEG file")
    return images


def _unreadable(error: OSError) -> None:
    raise FormatError(f"cannot read {error.filename}: {error.strerror}")


def read_images(
    paths: Sequence[StrPath],
    tensor: Tensor,
    how: Preprocessing,
    progress: Callable[[], object] | None = None,
) -> NDArray[Any]:
    """The input for each file, behind an axis of samples."""
    reader = ImageInput(tensor, how)

    def inputs() -> Iterator[NDArray[Any]]:
        with ThreadPoolExecutor(os.cpu_count()) as pool:  # Pillow releases the GIL
            for each in pool.map(reader.from_file, paths):
                yield each
                if progress:
                    progress()

    return stacked(inputs())


@dataclass
class ImageInput:
    """An input that takes an image, and the way from pixels to its values."""

    tensor: Tensor
    how: Preprocessing

    def __post_init__(self) -> None:
        self.height, self.width, self.channels, self._channels_first = _geometry(self.tensor)
        for name, values in ("mean", self.how.mean), ("std", self.how.std):
            if len(values) not in (1, self.channels):
                raise UsageError(f"--{name} has {len(values)} values, and the input {self.channels} channels")
        if self.how.colour and (self.how.colour is Colour.GREY) != (self.channels == 1):
            raise UsageError(f"--colour is {self.how.colour}, but the input has {self.channels} channel(s)")
        held, (low, high) = range_text(self.tensor), self.how.bounds
        if not self.tensor.scale:  # so that the range is in the integers that it stores
            self.tensor = replace(self.tensor, scale=1)
            held = f"the file gives input {self.tensor.name!r} no scale, so give the range as integers"
        if not suits(low, high, self.tensor):
            raise UsageError(f"pixels would go from {low:.3g} to {high:.3g}, but {held}; check --range")
        levels = np.linspace(0, 1, 256)[:, None].repeat(self.channels, 1)
        self._table = quantised(self.how.real(levels), self.tensor).T.copy()

    def from_file(self, path: StrPath) -> NDArray[Any]:
        try:
            with Image.open(path, formats=("PNG", "JPEG")) as stored:
                image = ImageOps.exif_transpose(stored)
                image.load()
        except UnidentifiedImageError:
            raise FormatError(f"{path} is not a PNG or JPEG image") from None
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            raise FormatError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
        return self._values(image, str(path))

    def from_array(self, pixels: NDArray[np.uint8], name: str) -> NDArray[Any]:
        """Pixels from 0 to 255, in rows, columns and any channels, or else in the input's own shape.

        An axis of samples before those gives a data set.
        """
        own = self.tensor.shape[-3:]
        if self._channels_first and pixels.shape[-3:] == own:
            pixels = np.moveaxis(pixels, -3, -1)
        elif pixels.ndim < 3 or pixels.shape[-1] not in _CHANNELS:
            pixels = pixels[..., None]
        if (
            pixels.ndim < 3
            or math.prod(pixels.shape[1:-3]) != 1
            or min(pixels.shape[-3:-1]) <= max(_CHANNELS)
        ):
            raise UsageError(f"{name} does not hold images in rows, columns and channels, in that order")
        images = pixels.reshape(-1, *pixels.shape[-3:])
        stack = stacked(self._values(Image.fromarray(image.squeeze()), name) for image in images)
        return stack if len(stack) > 1 else stack[0]

    def _values(self, image: Image.Image, name: str) -> NDArray[Any]:
        if image.mode.startswith("I"):  # 16-bit grey, which any other mode would clip
            levels = np.asarray(self._sized(image.convert("F"), name))[..., None].repeat(self.channels, 2)
            levels[..., 3:] = 65535
            values = quantised(self.how.real(levels / 65535), self.tensor)
        else:
            pixels = np.atleast_3d(np.asarray(self._sized(self._coloured(image, name), name)))
            order = (2, 1, 0, 3) if self.how.colour is Colour.BGR else range(4)
            values = np.stack([row[pixels[..., c]] for row, c in zip(self._table, order, strict=False)], -1)
        return (np.moveaxis(values, -1, 0) if self._channels_first else values).reshape(self.tensor.shape)

    def _coloured(self, image: Image.Image, name: str) -> Image.Image:
        """Only conversions that lose nothing are made unasked."""
        if self.channels == 4:
            return image.convert("RGBA")
        if image.has_transparency_data:
            image = image.convert("RGBA")
            if np.asarray(image)[..., 3].min() < 255:
                raise UsageError(f"{name} is partly transparent; put it on the background that you mean")
        if self.channels == 3:
            return image.convert("RGB")
        if not self.how.colour and image.mode != "L" and np.ptp(np.asarray(image.convert("RGB")), 2).any():
            raise UsageError(f"{name} is in colour, and the input has one channel; give --colour grey")
        return image.convert("L")

    def _sized(self, image: Image.Image, name: str) -> Image.Image:
        size = self.width, self.height
        if image.size == size:
            return image
        if self.how.resize is Resizing.CROP:
            return ImageOps.fit(image, size, Image.Resampling.BILINEAR)
        if self.how.resize is Resizing.STRETCH:
            return image.resize(size, Image.Resampling.BILINEAR)
        raise UsageError(
            f"{name} is {image.width} pixels wide and {image.height} high, and the model takes {self.width} "
            f"by {self.height}; give --resize stretch or --resize crop, whichever it was trained with"
        )


def _geometry(tensor: Tensor) -> tuple[int, int, int, bool]:
    """The height, width and channels of an input, and whether its channels come first."""
    shape = (1, 1, 1, *tensor.shape)
    *batch, first, middle, last = shape
    readings = {(first, middle, last, False), (middle, last, first, True)}
    fitting = [each for each in readings if each[2] in _CHANNELS and min(each[:2]) > 1]
    if len(fitting) != 1 or math.prod(batch) != 1 or tensor.dtype.kind == "b":
        raise UsageError(
            f"input {tensor.name!r} is {tensor.dtype} {tensor.shape}, which is not plainly one image "
            "of 1, 3 or 4 channels; give it an array"
        )
    return fitting[0]
