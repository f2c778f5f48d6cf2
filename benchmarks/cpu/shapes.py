"""Random shapes, small enough for QEMU and varied enough to tell a kernel's loops apart."""

import math

ELEMENTS = 12_000  # in a tensor, at most
MACS = 400_000  # in a case, at most


class Shapes:
    """For a class that has a numpy generator as `random`."""

    def between(self, low, high):
        """Evenly on a logarithmic scale."""
        return int(math.exp(self.random.uniform(math.log(low), math.log(max(high, low) + 1))))

    def one_of(self, *choices):
        return choices[self.random.integers(len(choices))]

    def any_shape(self, rank=None, most=ELEMENTS):
        rank = rank or self.one_of(2, 3, 4, 4)
        while True:
            shape = [self.between(2, 48) for _ in range(rank - 1)] + [self.between(1, 256)]
            shape[0] = 1 if rank == 4 or (rank > 1 and self.random.random() < 0.3) else shape[0]
            if math.prod(shape) <= most:
                return tuple(shape)

    def broadcast(self, shape):
        """Another shape that fits this one."""
        lone = (1,) * (len(shape) - 1)
        return self.one_of(shape, (*lone, 1), (*lone, shape[-1]), (*shape[:-1], 1))
