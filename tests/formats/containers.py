"""Writers for files that Vela does not make: .pte, C source and edited .tflite."""

import io
import struct

import flatbuffers
import numpy as np

from npusim.formats.flatbuffer import flatbuffer
from npusim.formats.tflite import unpack

FLOAT, INT8, BOOL = 6, 1, 11  # ExecuTorch's scalar types


def edited(data, change):
    """A .tflite file after `change` has had its way with the schema's objects."""
    model, builder = unpack(data), flatbuffers.Builder()
    change(model)
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def c_source(data, name="model", spell="0x{:02x}".format, declaration="const unsigned char {}[] ="):
    rows = (", ".join(map(spell, data[at : at + 16])) for at in range(0, len(data), 16))
    return declaration.format(name) + " {\n" + ",\n".join(rows) + "\n};\n"


def delegate_blob(raw, rank=6, old_scratch=False, external=()):
    """Vela's raw output as ExecuTorch packs it."""
    archive = np.load(io.BytesIO(raw))

    def tensors(side):
        columns = (archive[f"{side}_{key}"] for key in ("elem_size", "offset", "region"))
        rows = np.column_stack([archive[f"{side}_shape"][:, -rank:], *columns])
        return struct.pack("<i", len(rows)) + rows.astype("<i4").tobytes()

    scratch = int(archive["scratch_size"])
    blocks = {
        "vela_bin_stream": b"",
        "cmd_data": archive["cmd_data"].tobytes(),
        "weight_data": archive["weight_data"].tobytes(),
        **({"scratch_data": bytes(scratch)} if old_scratch else {"scratch_size": struct.pack("<I", scratch)}),
        "inputs": tensors("input"),
        "outputs": tensors("output"),
        "vela_end_stream": b"",
    }
    return packed_blocks(blocks, external)


def packed_blocks(blocks, external=()):
    """An external block holds the key of its content, which here is its own name."""
    contents = blocks | {name: name.encode() for name in external}
    return b"".join(
        struct.pack("<16sIB11x", name.encode(), len(data), name in external) + data + bytes(-len(data) % 16)
        for name, data in contents.items()
    )


class Pte:
    """One method of an ExecuTorch program. Values are known by their numbers."""

    def __init__(self):
        self.values, self.steps, self.operators, self.blobs = [], [], [], []
        self.constants = [b""]  # the first stands for none
        self.named_data, self.planned_sizes = {}, [0]

    def value(self, kind, table):
        self.values.append({0: np.uint8(kind), 1: table})
        return len(self.values) - 1

    def tensor(self, shape, scalar_type=INT8, at=None, order=None):
        """It lies `at` an offset in the planned memory, or else apart from all others."""
        order = np.array(order or range(len(shape)), "u1")
        place = {} if at is None else {0: np.uint32(1), 1: np.uint32(at)}
        return self.value(5, {0: np.int8(scalar_type), 2: np.array(shape, "i4"), 3: order, 6: place})

    def jump_unless(self, condition, target):
        self.steps.append({0: np.uint8(4), 1: {0: np.int32(condition), 1: np.int32(target)}})

    def move(self, source, destination):
        self.steps.append({0: np.uint8(3), 1: {0: np.int32(source), 1: np.int32(destination)}})

    def constant(self, array):
        self.constants.append(array.tobytes())
        return self.value(
            5, {0: np.int8(INT8), 2: np.int32(array.shape), 5: np.uint32(len(self.constants) - 1)}
        )

    def call(self, kind, index, arguments):
        self.steps.append({0: np.uint8(kind), 1: {0: np.int32(index), 1: np.int32(arguments)}})

    def operator(self, name, arguments, output):
        self.call(1, len(self.operators), [*arguments, output, output])
        self.operators.append({0: name, 1: "out"})
        return output

    def edge(self, name, source, output, scale, zero_point):
        numbers = [self.value(2, {0: np.int64(number)}) for number in (zero_point, -128, 127, INT8)]
        arguments = [source, self.value(4, {0: np.float64(scale)}), *numbers]
        return self.operator(f"quantized_decomposed::{name}_per_tensor", arguments, output)

    def delegate(self, blob, arguments):
        self.call(2, len(self.blobs), arguments)
        self.blobs.append(blob)

    def pack(self, inputs, outputs, flags="", in_segments=False, methods=("forward",)):
        specs = [{0: "compile_flags", 1: flags}]
        delegates = [
            {0: "EthosUBackend", 1: {0: np.int8(in_segments), 1: np.uint32(i)}, 2: specs}
            for i in range(len(self.blobs))
        ]
        plan = {2: self.values, 3: np.int32(inputs), 4: np.int32(outputs)}
        plan |= {5: [{2: self.steps}], 6: self.operators, 7: delegates, 8: np.int64(self.planned_sizes)}
        plans = [plan | {0: name} for name in methods]
        if not in_segments:
            constants, blobs = ([{0: data} for data in side] for side in (self.constants, self.blobs))
            return flatbuffer({1: plans, 2: constants, 3: blobs}, b"ET12")
        contents = [*self.blobs, b"".join(self.constants), *self.named_data.values()]
        segments = [
            {0: at, 1: np.uint64(len(data))} for at, data in zip(_starts(contents), contents, strict=True)
        ]
        constants = {0: np.uint32(len(self.blobs)), 1: _starts(self.constants)}
        names = [{0: key, 1: np.uint32(i)} for i, key in enumerate(self.named_data, len(self.blobs) + 1)]
        program = flatbuffer({1: plans, 4: segments, 5: constants, 7: names}, b"ET12")
        # The extended header goes in after the identifier, which moves the root table along.
        size = len(program) + 32
        root = struct.unpack_from("<I", program)[0] + 32
        header = struct.pack("<I4s4sIQQ8x", root, b"ET12", b"eh00", 24, size, size)
        return header + program[8:] + b"".join(contents)


def ptd(entries):
    """A file of named data."""
    segments = [
        {0: at, 1: np.uint64(len(data))}
        for at, data in zip(_starts([*entries.values()]), entries.values(), strict=True)
    ]
    table = flatbuffer(
        {1: segments, 2: [{0: key, 1: np.uint32(i)} for i, key in enumerate(entries)]}, b"FT01"
    )
    root, size = struct.unpack_from("<I", table)[0] + 48, len(table) + 48
    header = struct.pack("<I4s4sI4Q8x", root, b"FT01", b"FH01", 40, 56, size, size, 0)
    return header + table[8:] + b"".join(entries.values())


def _starts(contents):
    return np.cumsum([0, *map(len, contents[:-1])], dtype="u8")


def delegated(subject, blob):
    """A method that is one delegate, with its inputs and outputs."""
    pte = Pte()
    inputs, outputs = (
        [pte.tensor(array.shape) for array in side] for side in (subject.inputs, subject.expected)
    )
    pte.delegate(blob, inputs + outputs)
    return pte, inputs, outputs
