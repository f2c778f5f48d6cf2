"""What the runs on several inputs come to."""

import numpy as np

from npusim.errors import HostError
from npusim.program import CpuOperator, Program, Tensor
from npusim.study.verify.judge import Deviation, Judge
from npusim.study.verify.oracle import Oracle
from npusim.study.verify.result import Difference, Unchecked, Verification


class Tally:
    def __init__(self, source: Program, compiled: Program, oracle: Oracle) -> None:
        self.mismatch: Difference | None = None
        self._source, self._compiled, self._oracle = source, compiled, oracle
        self._samples = 0
        self._rounding: dict[Tensor, Difference] = {}
        self._unchecked: dict[CpuOperator, str] = {}
        self._seen: set[Tensor] = set()
        self._results: dict[Tensor, set[int]] = {tensor: set() for tensor in source.outputs}  # as hashes

    def add(self, judge: Judge) -> None:
        self._seen |= {tensor for tensor, value in judge.values.items() if value.call and value.is_seen}
        self._unchecked |= judge.unchecked
        for deviation in judge.rounding:
            self._rounding.setdefault(deviation.value.tensor, self._difference(deviation))
        for tensor, piece in judge.outputs.items():
            self._results[tensor].add(hash(piece.values.tobytes()))
        if wrong := judge.first_mismatch():
            self.mismatch = self._difference(wrong)
        self._samples += 1

    def result(self, name: str, seed: int | None) -> Verification:
        if self._unchecked and not (self._seen or self.mismatch):
            raise HostError(f"nothing could be compared: {next(iter(self._unchecked.values()))}")
        return Verification(
            source=name,
            npu=self._compiled.npu.name,
            samples=self._samples,
            seed=seed,
            interpreters=tuple(sorted(set(self._oracle.ran_on.values()), reverse=True)),
            tensors=len({tensor for node in self._source.nodes for tensor in node.outputs}),
            compared=len(self._seen),
            first_mismatch=self.mismatch,
            rounding=tuple(self._rounding.values()),
            unchecked=tuple(
                Unchecked(node.name, node.operator, why) for node, why in self._unchecked.items()
            ),
            constant_outputs=tuple(
                t.name for t, results in self._results.items() if len(results) == 1 < self._samples
            ),
        )

    def _difference(self, deviation: Deviation) -> Difference:
        value, expected, sighting, _ = deviation
        assert value.call
        actual, wanted = (np.nan_to_num(array).astype(np.float64) for array in (sighting.values, expected))
        errors = np.abs(actual - wanted)
        element = int(errors.argmax())
        node, offset = sighting.origin(element)
        return Difference(
            layer=value.tensor.name,
            operator=value.call.node.operator,
            interpreter=self._oracle.ran_on.get(value.call.node),
            sample=self._samples,
            element=tuple(map(int, np.unravel_index(element, expected.shape))),
            expected=expected.flat[element].item(),
            actual=sighting.values.flat[element].item(),
            differing=int(np.count_nonzero(errors)),
            elements=expected.size,
            stream=next((i for i, stream in enumerate(self._compiled.streams) if stream is node), None),
            stream_offset=offset,
            includes=tuple(earlier.tensor.name for earlier in value.unseen_before()),
        )
