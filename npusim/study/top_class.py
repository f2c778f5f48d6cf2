"""A build and its source model, each run whole on a data set, compared by their best classes."""

from numpy.typing import ArrayLike

from npusim.dataset.scores import TopClass, class_count, scoring_output
from npusim.program import Arrays, Program
from npusim.runtime.inputs import Inputs, checked
from npusim.simulator import Simulator


def top_class(
    source: Program,
    compiled: Program,
    inputs: Inputs,
    labels: ArrayLike | None = None,
    output: int | None = None,
    *,
    is_exact: bool = False,
) -> TopClass | None:
    """Unasked, only if the one output scores classes. Where the build `is_exact`, the source need not run."""
    is_classifier = len(source.outputs) == 1 and class_count(source.outputs[0])  # a detector has boxes too
    if labels is None and output is None and not is_classifier:
        return None
    output, stacks = scoring_output(source.outputs, output), checked(source, inputs, stacked=True)
    count = len(stacks[0])
    fed: Arrays = [  # raw containers keep neither rank nor signedness
        stack.astype(ours.dtype, copy=False).view(theirs.dtype).reshape(count, *theirs.shape)
        for stack, ours, theirs in zip(stacks, source.inputs, compiled.inputs, strict=True)
    ]
    scores = Simulator(compiled, check=False).run_many(fed)[output].view(source.outputs[output].dtype)
    return TopClass.of(scores, scores if is_exact else Simulator(source).run_many(stacks)[output], labels)
