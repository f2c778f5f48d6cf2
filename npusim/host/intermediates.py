"""The folder in which ExecuTorch left the TOSA graphs that it gave to Vela.

A .pte does not say which graph became which delegate, nor which operator became which command. So each graph
that could be a delegate's is compiled again, and that build is laid beside the delegate.
"""

import os
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from difflib import SequenceMatcher
from functools import cached_property
from itertools import count, groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from npusim.errors import FormatError, NpusimError, UsageError
from npusim.formats.container import read_compiled
from npusim.formats.debug_database import operators_by_offset
from npusim.formats.limits import read_file
from npusim.formats.torch_names import torch_layers
from npusim.formats.tosa import TosaGraph
from npusim.hardware.npu import Npu
from npusim.hardware.vela_ini import ARM_CONFIG
from npusim.host.vela import compile_model, find_vela
from npusim.host.vela_flags import known_flags
from npusim.operations import Kernel, Scalar
from npusim.performance import replace
from npusim.program import CONSTANTS, DelegateSource, Layer, Program, Stream
from npusim.storage import StrPath

_FIX = "give the folder that dump_intermediate_artifacts_to wrote in the same export"
_PATTERNS = ("output*.tosa", "out.tosa", "*/output*.tosa")  # each method may have a folder of its own
# Flags come from the file, so none is passed on that reads or writes a path.
_TUNING = re.compile(
    r"--(optimise|arena-cache-size|tensor-allocator|max-block-dependency|hillclimb-max-iterations"
    r"|cpu-tensor-alignment|cop-format|separate-io-regions|disable-[a-z-]+)(=\w+)?"
)
_SYSTEM = re.compile(r"--(system-config|memory-mode)=\w+")
_ENOUGH_WORDS = 4  # of one constant, for their absence to be no chance
_FULLY_ALIGNED = 500  # runs of kernels; the work grows faster than their square

Words = NDArray[np.uint32]


class _Work(NamedTuple):
    """A kernel's arithmetic, without its place and its shape."""

    kind: Hashable
    numbers: Hashable  # which change where a release fuses more


class _Build(NamedTuple):
    stream: Stream
    database: bytes


class _Candidate:
    """A .tosa file, and what Vela makes of it."""

    def __init__(self, path: Path, data: bytes, npu: Npu, flags: Sequence[str], vela: StrPath | None) -> None:
        try:
            self.path, self.graph = path, TosaGraph(data)
        except FormatError as error:
            raise FormatError(f"{path}: {error}") from None
        self._npu, self._flags, self._vela = npu, flags, vela

    @cached_property
    def build(self) -> _Build | None:
        """None if this Vela cannot compile it, as the export's could."""
        try:
            done = compile_model(self.graph.data, self._npu, None, self._flags, self._vela)
            return _Build(read_compiled(done.model, self.path.name, self._npu).streams[0], done.database)
        except UsageError:
            raise
        except (NpusimError, IndexError):
            return None

    def has_ends_of(self, stream: Stream) -> bool:
        """The graph has the axes in memory order, and a delegate's state is no argument."""
        state = {*stream.inputs} & {*stream.outputs}
        return all(
            [np.prod(tensor.shape) * tensor.dtype.itemsize for tensor in ours]
            == [tensor.nbytes for tensor in theirs if tensor not in state]
            for ours, theirs in ((self.graph.inputs, stream.inputs), (self.graph.outputs, stream.outputs))
        )

    def gave(self, stream: Stream) -> bool:
        return self.build is not None and _content(self.build.stream) == _content(stream)

    def resemblance(self, stream: Stream) -> tuple[float, float] | None:
        """To a delegate from another Vela: in numbers, then in kernels. None if it has other parameters.

        Whatever its release, Vela copies multipliers, biases and tables as they are. Those that this
        one copied should be in the delegate too.
        """
        if self.build is None:
            return 0, 0
        ours, theirs = _words(self.build.stream), _words(stream)
        copied = [words[_among(words, ours)] for words in self._parameters()]
        found = [int(_among(words, theirs).sum()) for words in copied]
        total = sum(map(len, copied))
        is_lost = (
            not hits and len(words) >= _ENOUGH_WORDS for words, hits in zip(copied, found, strict=True)
        )
        if any(is_lost) or (total and not any(found)):
            return None
        kernels = sum(len(offsets) for _, offsets in _runs(stream))
        return sum(found) / total if total else 1, len(_counterparts(stream, self.build.stream)) / (
            kernels or 1
        )

    def _parameters(self) -> Iterator[Words]:
        """The words of each constant that Vela does not compress, without those that could be anywhere."""
        tables = {name for each in self.graph.needed if each.operator == "TABLE" for name in each.inputs}
        for tensor in self.graph.tensors.values():
            if tensor.data and (tensor.dtype == np.int32 or tensor.name in tables):
                words = np.unique(np.frombuffer(tensor.data, np.uint32, len(tensor.data) // 4))
                octets = np.sort(words.view(np.uint8).reshape(-1, 4))
                yield words[np.diff(octets).all(axis=1)]


def with_intermediates(
    program: Program,
    folders: Sequence[StrPath] | StrPath,
    flags: Sequence[str] = (),
    vela: StrPath | None = None,
) -> Program:
    """A .pte's program, with each delegate's TOSA graph and with PyTorch's names for its layers.

    `flags` and `vela` are for compiling the graphs as the export did, if its own flags do not suffice.
    """
    paths = [Path(folders)] if isinstance(folders, str | os.PathLike) else list(map(Path, folders))
    graphs = {data: path for folder in paths for data, path in _graphs(folder).items()}
    lack = f"{' and '.join(map(str, paths))} {'has' if len(paths) == 1 else 'have'} no TOSA graph"
    flags = [*_export_flags(program, is_configured=bool(known_flags(flags).config)), *flags]
    candidates = [_Candidate(path, data, program.npu, flags, vela) for data, path in graphs.items()]
    named, numbers, inexact, taken = {}, count(), [], set[str]()
    for number, stream in enumerate(program.streams):
        what = f"delegate {number} of {program.name}" if len(program.streams) > 1 else program.name
        if program.method != "forward":
            what += f" (methods that share a folder overwrite each other's, and this is {program.method})"
        source = _source_of(stream, candidates, lack, what)
        beside = source.path.with_name("debug.json")
        layers = torch_layers(source.graph, read_file(beside) if beside.is_file() else b"", numbers)
        layers = {
            tensor: replace(layer, name=f"{layer.name} of stream {number}") if layer.name in taken else layer
            for tensor, layer in layers.items()
        }
        taken.update(layer.name for layer in layers.values())
        is_exact = source.gave(stream)
        inexact += [number] * (not is_exact)
        origin = DelegateSource(source.path.name, source.graph.data, layers, is_exact)
        named[stream] = replace(stream, layers=_placed(layers, source, stream), source=origin)
    assumed = [_doubt(inexact, len(named), vela)] if inexact else []
    nodes = tuple(named[node] if isinstance(node, Stream) else node for node in program.nodes)
    return replace(program, nodes=nodes, assumed=(*program.assumed, *assumed))


def _doubt(inexact: list[int], delegates: int, vela: StrPath | None) -> str:
    which = f"{len(inexact)} of {delegates} delegates" if delegates > 1 else "the delegate"
    return (
        f"the intermediates that are most like {which}, since Vela {find_vela(vela).version} compiles them"
        " otherwise; give the export's own with --vela-executable"
    )


def _graphs(folder: Path) -> dict[bytes, Path]:
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder; {_FIX}")
    graphs: dict[bytes, Path] = {}
    for path in (path for pattern in _PATTERNS for path in sorted(folder.glob(pattern))):
        graphs.setdefault(read_file(path), path)
    if not graphs:
        raise UsageError(f"{folder} has no output*.tosa files; {_FIX}")
    return graphs


def _export_flags(program: Program, is_configured: bool) -> list[str]:
    """A system from a file of the user's own can be named only if they have given that file."""
    flags = re.sub(r" (?!-)", "=", " ".join(program.compilation.flags)).split()
    has_system = is_configured or known_flags(flags).config in ([], [ARM_CONFIG])
    kept = [flag for flag in flags if _TUNING.fullmatch(flag) or (has_system and _SYSTEM.fullmatch(flag))]
    return [*kept, "--output-format=raw"]


def _source_of(stream: Stream, candidates: list[_Candidate], lack: str, what: str) -> _Candidate:
    fitting = [candidate for candidate in candidates if candidate.has_ends_of(stream)]
    if not fitting:
        raise UsageError(f"{lack} with the inputs and outputs of {what}; {_FIX}")
    if exact := next((candidate for candidate in fitting if candidate.gave(stream)), None):
        return exact
    scores = {each: score for each in fitting if (score := each.resemblance(stream)) is not None}
    if not scores:
        raise UsageError(f"{lack} with the weights and scales of {what}; {_FIX}")
    return max(scores, key=scores.__getitem__)


def _placed(layers: dict[str, Layer], source: _Candidate, stream: Stream) -> dict[int, Layer]:
    """The layer of each of the delegate's operations."""
    if source.build is None:
        return {}
    written = operators_by_offset(source.build.database, [each.outputs for each in source.graph.operators])
    named = {offset: layers[name] for offset, name in written.items() if name in layers}
    if source.build.stream.commands == stream.commands:
        return named
    pairs = _counterparts(stream, source.build.stream)
    return {offset: named[other] for offset, other in pairs.items() if other in named}


def _counterparts(stream: Stream, other: Stream) -> dict[int, int]:
    """For the offset of each kernel, that of the other stream's kernel which does the same, if any.

    Releases order independent layers differently, so work that both do equally often is paired first.
    """
    ours, theirs = _runs(stream), _runs(other)
    our_kinds, their_kinds = _by_work(ours), _by_work(theirs)
    twins = [
        pair
        for work, runs in our_kinds.items()
        if len(runs) == len(their_kinds[work])
        for pair in zip(runs, their_kinds[work], strict=True)
    ]
    is_long = len(theirs) > _FULLY_ALIGNED  # then only the rarer kinds of work anchor the alignment
    matcher = SequenceMatcher(
        None, [work.kind for work, _ in ours], [work.kind for work, _ in theirs], is_long
    )
    aligned = [
        (run, twin)
        for _, start, end, other_start, other_end in matcher.get_opcodes()
        if end - start == other_end - other_start  # the same steps, if maybe in another form
        for (_, run), (_, twin) in zip(ours[start:end], theirs[other_start:other_end], strict=True)
    ]
    return {at: other_at for run, twin in aligned + twins for at, other_at in _spread(run, twin).items()}


def _by_work(runs: list[tuple[_Work, list[int]]]) -> dict[_Work, list[list[int]]]:
    kinds = defaultdict(list)
    for work, offsets in runs:
        kinds[work].append(offsets)
    return kinds


def _spread(offsets: list[int], others: list[int]) -> dict[int, int]:
    return {offset: others[n * len(others) // len(offsets)] for n, offset in enumerate(offsets)}


def _runs(stream: Stream) -> list[tuple[_Work, list[int]]]:
    """The offsets of kernels in a row that do like work, however that was cut into stripes and slices."""
    decoded = stream.decoded_so_far
    works = [_work(each) if isinstance(each, Kernel) else None for each in decoded.templates]
    operations = zip(decoded.template_of, decoded.offsets, strict=True)
    kernels = ((work, offset) for template, offset in operations if (work := works[template]))
    return [(work, [offset for _, offset in run]) for work, run in groupby(kernels, lambda each: each[0])]


def _work(kernel: Kernel) -> _Work:
    depth = kernel.ifm.source.shape.c if kernel.ifm and kernel.function.reduces_depth else None
    operands = tuple(
        (each.zero_point, each.scaler, each.source if isinstance(each.source, Scalar) else each.source.dtype)
        for each in (kernel.ifm, kernel.ifm2)
        if each
    )
    zero_point, scaler = (kernel.output.zero_point, kernel.output.scaler) if kernel.output else (None, None)
    return _Work((kernel.function, kernel.window.taps, depth, zero_point), (operands, scaler))


def _content(stream: Stream) -> tuple[bytes, bytes]:
    constants = stream.regions.get(CONSTANTS)
    return stream.commands, constants.buffer.content if constants else b""


def _words(stream: Stream) -> Words:
    """Every four bytes in a row of its commands and constants, sorted."""
    data = b"".join(_content(stream))
    return np.sort(np.ndarray(max(len(data) - 3, 0), np.uint32, data, strides=(1,)))


def _among(words: Words, ordered: Words) -> NDArray[np.bool_]:
    return np.asarray(ordered.searchsorted(words, "left") < ordered.searchsorted(words, "right"))
