"""What the user says of the way from pixels to a model's values. A model's file does not record it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npusim.errors import UsageError

SUFFIXES = ".png", ".jpg", ".jpeg", ".jpe", ".jfif"  # of images


class Resizing(StrEnum):
    STRETCH = "stretch"
    CROP = "crop"  # the largest middle part that has the input's proportions


class Colour(StrEnum):
    RGB = "rgb"
    BGR = "bgr"
    GREY = "grey"


@dataclass(frozen=True)
class Preprocessing:
    """Pixels are put in the `range`; then the `mean` is taken off, and they are divided by `std`."""

    range: Sequence[float]  # the values of black and of white
    mean: Sequence[float] = (0,)  # one for all channels, or one for each, in the model's order
    std: Sequence[float] = (1,)
    resize: Resizing | str | None = None  # None refuses an image of another size
    colour: Colour | str | None = None  # None keeps the file's

    def __post_init__(self) -> None:
        if len(self.range) != 2 or self.range[0] == self.range[1]:
            raise UsageError("--range takes the values of black and of white, such as 0,1 or -1,1 or 0,255")
        if not all(map(math.isfinite, (*self.range, *self.mean, *self.std))) or not all(self.std):
            raise UsageError("--range, --mean and --std take finite numbers, and --std no zero")
        if 1 != len(self.mean) != len(self.std) != 1:
            raise UsageError("--mean and --std have different numbers of channels")
        for name, choices in ("resize", Resizing), ("colour", Colour):
            if (value := getattr(self, name)) not in (None, *choices):
                raise UsageError(f"{name} is {value!r}; choose one of {', '.join(choices)}")
            object.__setattr__(self, name, value and choices(value))

    @property
    def bounds(self) -> tuple[float, float]:
        """The least and the greatest value that a pixel can have in the end."""
        ends = self.real(np.array([[0.0], [1.0]]))
        return ends.min(), ends.max()

    def real(self, levels: NDArray[Any]) -> NDArray[Any]:
        """From levels between 0 and 1, with the channels last."""
        black, white = self.range
        return np.asarray((black + levels * (white - black) - np.array(self.mean)) / np.array(self.std))
