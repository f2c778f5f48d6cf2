"""One inference of a source model on each of the interpreters that npusim is compared with."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from benchmarks.measure import in_child, seconds

PEERS = ("TFLite Micro", "LiteRT reference", "XNNPACK")


def peer_seconds(source):
    """By peer, for those that can run the model. Each has its own process, since some abort."""
    found = {}
    for peer in PEERS:
        with suppress(RuntimeError):
            found[peer] = in_child(inference_seconds, peer, source)
    return found


def inference_seconds(peer, source):
    return seconds(_micro(source) if peer == "TFLite Micro" else _litert(source, peer), times=3, at_least=0.2)


def _noise(details):
    return np.random.default_rng(0).integers(-128, 128, details["shape"]).astype(details["dtype"])


def _micro(source):
    from ai_edge_litert.schema_py_generated import Model
    from tflite_micro.python.tflite_micro import runtime

    interpreter = runtime.Interpreter.from_file(source, arena_size=64 << 20)
    graph = Model.GetRootAs(Path(source).read_bytes()).Subgraphs(0)
    inputs = [_noise(interpreter.get_input_details(i)) for i in range(graph.InputsLength())]
    outputs = range(graph.OutputsLength())

    def run():
        for index, array in enumerate(inputs):
            interpreter.set_input(array, index)
        interpreter.invoke()
        return [interpreter.get_output(index) for index in outputs]

    return run


def _litert(source, peer):
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    kernels = OpResolverType.AUTO if peer == "XNNPACK" else OpResolverType.BUILTIN_REF
    interpreter = Interpreter(source, num_threads=1, experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    inputs = [(details["index"], _noise(details)) for details in interpreter.get_input_details()]
    outputs = [details["index"] for details in interpreter.get_output_details()]

    def run():
        for index, array in inputs:
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in outputs]

    return run
