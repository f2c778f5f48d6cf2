"""Random networks, built and worked out in numpy side by side.

Scales are powers of two, so that a shift gives the exact result. An interpreter tests the others.
"""

import math

import numpy as np

from npusim.build import Builder
from tests.build import arithmetic
from tests.build.running import NPUS, assert_gives

DEPTHS = (1, 2, 3, 8, 16, 17, 32, 40)


class Network:
    """Each operator method draws its arguments, and gives a result, or None if `x` does not suit it."""

    def __init__(self, random):
        self.random, self.rng = random, np.random.default_rng(random.getrandbits(32))
        npu = random.choice(NPUS)
        mode = "Dedicated_Sram" if "u65" in npu and self.sometimes() else "Shared_Sram"
        self.builder = Builder(npu, memory_mode=mode)
        self.values, self.inputs = {}, []  # stored values, as int64

    def check(self, *outputs):
        inputs, expected = ([self.values[x].astype(x.dtype) for x in xs] for xs in (self.inputs, outputs))
        program = self.builder.finish(*outputs)
        assert_gives(program, inputs, expected)
        return program

    def grow(self, x, operators, count):
        """The results of a chain of operators."""
        results = [x]
        for name in self.random.choices(operators, k=count):
            results.append(getattr(self, name)(results[-1]) or results[-1])
        return results

    def sometimes(self, chance=0.35):
        return self.random.random() < chance

    def pair(self, low, high):
        return self.random.randint(low, high), self.random.randint(low, high)

    def tensor(self, rank, dtypes=("int8", "uint8", "int16", "int32"), longest=7):
        layout = "NCHW" if rank >= 3 and self.sometimes() else "NHWC"
        shape = [self.random.randint(1, longest if axis >= rank - 3 else 3) for axis in range(rank)]
        shape[-3 if layout == "NCHW" else -1] = self.random.choice(DEPTHS)
        dtype = np.dtype(self.random.choice(dtypes))
        return self.source(shape, dtype, 1.0, self.zero_point(dtype), layout)

    def zero_point(self, dtype):
        return self.random.randint(-20, 20) + 128 * (dtype == np.uint8) if dtype.itemsize == 1 else 0

    def source(self, shape, dtype, scale, zero_point, layout):
        limits = np.iinfo(dtype)
        values = self.rng.integers(limits.min, limits.max, shape, endpoint=True)
        kind = {"scale": scale, "zero_point": zero_point, "layout": layout}
        if self.sometimes(0.2):
            return self.known(self.builder.constant(values, dtype, bricks=self.sometimes(), **kind), values)
        self.inputs.append(self.builder.input(shape, dtype, **kind))
        return self.known(self.inputs[-1], values)

    def like(self, x, shape):
        layout = x.layout if len(shape) == x.rank else "NHWC"
        return self.source(shape, x.dtype, x.scale, x.zero_point, layout)

    def known(self, tensor, values):
        assert tensor.shape == values.shape
        self.values[tensor] = values
        return tensor

    def centred(self, x):
        """Its values, less the zero point, with the channels last."""
        return (self.values[x] - x.zero_point).transpose(x.axes)

    def stored(self, y, centred):
        limits = np.iinfo(y.dtype)
        return self.known(
            y, (centred + y.zero_point).clip(limits.min, limits.max).transpose(np.argsort(y.axes))
        )

    def storing(self):
        block = (2, self.random.choice((2, 4)), 16) if self.sometimes() else None
        return {"bricks": self.sometimes(), "block": block}

    def window(self, size, dilation=(1, 1), stride=None):
        """A kernel, stride and padding that fit an image of this size."""
        kernel, padding = [], []
        for length, step in zip(size, dilation, strict=True):
            extent = self.random.randrange(1, 6, step)
            before, after = self.pair(0, extent - 1) if self.sometimes(0.6) else (0, 0)
            kernel.append(extent // step + (step > 1))
            padding.append((before, max(after, extent - before - length)))
        return {
            "kernel": kernel,
            "stride": stride or self.pair(1, 3 if self.sometimes() else 1),
            "padding": padding,
        }

    def weighted(self, operator, x, weights, sums, **options):
        bias = self.rng.integers(-500, 500, sums.shape[-1])
        bits = max(np.abs(sums + bias).max().item().bit_length() + 1 - 8 * x.dtype.itemsize, 0)
        y = getattr(self.builder, operator)(
            x,
            weights,
            bias,
            weight_scale=2.0**-bits,
            zero_point=self.zero_point(x.dtype),
            depth_slice=self.random.choice((None, None, 16, 32)),
            **options,
            **self.storing(),
        )
        return self.stored(y, arithmetic.shift_down(sums + bias, bits, twice=x.dtype != np.int16))

    def conv(self, x, depthwise=False):
        if x.rank < 3 or x.dtype == np.int32:
            return None
        upscale = self.random.choice(("nearest", "zeros")) if self.sometimes(0.15) else None
        values, dilation = arithmetic.upscale(self.centred(x), upscale), self.pair(1, 1 + self.sometimes())
        window = self.window(values.shape[-3:-1], dilation, upscale and (1, 1))
        patches = arithmetic.patches(values, **window, dilation=dilation)
        shape = (*window.pop("kernel"), values.shape[-1])
        if depthwise:
            weights = self.rng.integers(-255, 256, shape)
            sums = np.einsum("...cyx,yxc->...c", patches, weights)
        else:
            weights = self.rng.integers(-127, 128, (self.random.choice(DEPTHS), *shape))
            sums = np.tensordot(patches, weights, ((-2, -1, -3), (1, 2, 3)))
        operator = "depthwise" if depthwise else "conv"
        return self.weighted(operator, x, weights, sums, dilation=dilation, upscale=upscale, **window)

    def depthwise(self, x):
        return self.conv(x, depthwise=True)

    def fully_connected(self, x):
        if x.layout == "NCHW" or x.dtype == np.int32:
            return None
        weights = self.rng.integers(-127, 128, (self.random.choice(DEPTHS), x.shape[-1]))
        return self.weighted("fully_connected", x, weights, self.centred(x) @ weights.T)

    def pool(self, x):
        if x.rank < 3 or x.dtype == np.int32:
            return None
        window, values = self.window(x.nhwc[-3:-1]), self.centred(x) + x.zero_point
        if self.sometimes(0.5):
            pooled = arithmetic.patches(values, **window, fill=-(2**20)).max((-2, -1))
            return self.stored(self.builder.max_pool(x, **window, **self.storing()), pooled - x.zero_point)
        sums, counts = (arithmetic.patches(v, **window).sum((-2, -1)) for v in (values, np.ones_like(values)))
        y = self.builder.average_pool(x, **window, **self.storing())
        return self.stored(y, arithmetic.divide(sums, counts) - x.zero_point)

    def reduce_sum(self, x):
        if x.bricks or x.dtype == np.int32:
            return None
        y = self.builder.reduce_sum(x, dtype=self.random.choice((x.dtype, "int32")))
        return self.stored(y, self.centred(x).sum(-1, keepdims=True))

    def upscale(self, x):
        if x.rank < 3 or x.dtype == np.int32 or math.prod(x.shape) > 5000:
            return None
        mode = self.random.choice(("nearest", "zeros"))
        return self.stored(
            self.builder.upscale(x, mode, **self.storing()), arithmetic.upscale(self.centred(x), mode)
        )

    def table(self, x):
        if x.dtype == np.int32:
            return None
        index = self.values[x] - np.iinfo(x.dtype).min
        if x.dtype == np.int16:
            entries = self.rng.integers(-(2**14), 2**14, 513)
            values = entries[index >> 7] + (np.diff(entries)[index >> 7] * (index & 127) + 64 >> 7)
        else:
            entries = self.rng.permutation(256) + np.iinfo(x.dtype).min
            values = entries[index]
        return self.known(self.builder.table(x, entries, **self.storing()), values)

    def binary(self, x, other=None):
        """With a new tensor that broadcasts, or with one given."""
        if other is None:
            shape = [1 if self.sometimes() else size for size in x.shape]
            other = self.like(x, shape[self.random.randrange(x.rank) * self.sometimes(0.2) :])
        operands = self.random.sample([x, other], 2)
        names = ["add", "sub", "mul"] + ["minimum", "maximum"] * (x.quantisation == other.quantisation)
        name = self.random.choice(names)
        widened = {"dtype": "int32"} if name in names[:3] and self.sometimes(0.1) else {}
        y = getattr(self.builder, name)(*operands, **widened, **self.storing())
        function = getattr(np, {"sub": "subtract", "mul": "multiply"}.get(name, name))
        return self.stored(y, function(*(self.values[t] - t.zero_point for t in operands)).transpose(y.axes))

    def residual(self, x):
        """A fork that joins again, one side having read rows ahead."""
        if x.rank < 3 or x.dtype == np.int32:
            return None
        side = self.builder.max_pool(x, 3, stride=1, padding=1, **self.storing())
        pooled = arithmetic.patches(self.centred(x), (3, 3), padding=((1, 1), (1, 1)), fill=-(2**20))
        return self.binary(x, self.stored(side, pooled.max((-2, -1))))

    def abs(self, x):
        return self.stored(self.builder.abs(x, **self.storing()), np.abs(self.centred(x)))

    def copy(self, x):
        dtype = np.dtype(self.random.choice((x.dtype, x.dtype, "int8", "uint8", "int16", "int32")))
        y = self.builder.copy(x, dtype=dtype, zero_point=self.zero_point(dtype), **self.storing())
        return self.stored(y, self.centred(x))

    def permute(self, x):
        axes = self.random.sample(range(x.rank), x.rank)
        return self.known(self.builder.permute(x, axes, **self.storing()), self.values[x].transpose(axes))

    def reshape(self, x):
        shape = self.random.sample(x.shape, x.rank)[: self.random.randrange(min(x.rank, 5) + 1)]
        return self.known(self.builder.reshape(x, (*shape, -1)), self.values[x].reshape(*shape, -1))

    def split(self, x):
        axis = self.random.randrange(x.rank)
        step = 16 if x.bricks and axis == x.axes[-1] else 1
        if x.shape[axis] <= step:
            return None
        at = self.random.randrange(step, x.shape[axis], step)
        parts = self.builder.split(x, (at, x.shape[axis] - at), axis)
        return self.random.choice(list(map(self.known, parts, np.split(self.values[x], [at], axis))))

    def concatenate(self, x):
        axis = self.random.randrange(x.rank)
        shape = [self.random.randint(1, 4) if n == axis else size for n, size in enumerate(x.shape)]
        parts = [x, self.like(x, shape), self.abs(x) if self.sometimes(0.7) else x]
        parts = self.random.sample(parts, self.random.randint(2, 3))
        if parts[0].bricks and axis == x.axes[-1] and any(part.shape[axis] % 16 for part in parts[:-1]):
            return None
        joined = np.concatenate([self.values[part] for part in parts], axis)
        return self.known(self.builder.concatenate(parts, axis), joined)

    def space_to_batch(self, x):
        if x.rank != 4 or x.shape[0] > 8:
            return None
        block, padding = self.pair(1, 3), []
        for size, step in zip(x.nhwc[1:3], block, strict=True):
            before, more = self.pair(0, 3)
            padding.append((before, -(before + size) % step + step * (more == 3)))
        y = self.builder.space_to_batch(x, block, padding, bricks=self.sometimes())
        return self.stored(y, arithmetic.space_to_batch(self.centred(x), block, padding))

    def batch_to_space(self, x):
        if x.rank != 4:
            return None
        block = self.random.choice(
            [(h, w) for h in (1, 2, 3) for w in (1, 2, 3) if x.shape[0] % (h * w) == 0]
        )
        crops = []
        for size, step in zip(x.nhwc[1:3], block, strict=True):
            before = self.random.randrange(size * step)
            crops.append((before, self.random.randrange(size * step - before) * self.sometimes(0.7)))
        y = self.builder.batch_to_space(x, block, crops, bricks=self.sometimes())
        return self.stored(y, arithmetic.batch_to_space(self.centred(x), block, crops))
