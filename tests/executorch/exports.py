"""Exporting PyTorch modules with ExecuTorch's own tools, as its Ethos-U tutorial does."""

import numpy as np
import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
from executorch.exir import EdgeCompileConfig, ExecutorchBackendConfig, to_edge_transform_and_lower
from executorch.runtime import Runtime
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

import executorch.kernels.quantized  # noqa: F401, isort: skip

UNCHECKED = EdgeCompileConfig(_check_ir_validity=False)


def quantised(module, inputs, spec, only=None):
    """All of a module, or `only` its submodules of these types."""
    quantizer, config = EthosUQuantizer(spec), get_symmetric_quantization_config()
    for kind in only or ():
        quantizer.set_module_type(kind, config)
    if not only:
        quantizer.set_global(config)
    prepared = prepare_pt2e(torch.export.export(module.eval(), inputs).module(), quantizer)
    prepared(*inputs)
    return convert_pt2e(prepared)


def lowered(methods, spec=None, dynamic_shapes=None, **config):
    """`methods` has a module and its inputs by name. Without a `spec`, nothing is delegated."""
    programs = {
        name: torch.export.export(module, inputs, dynamic_shapes=dynamic_shapes)
        for name, (module, inputs) in methods.items()
    }
    partitioners = [EthosUPartitioner(spec)] if spec else None
    edge = to_edge_transform_and_lower(programs, partitioner=partitioners, compile_config=UNCHECKED)
    return edge.to_executorch(ExecutorchBackendConfig(**config))


def export(folder, module, inputs, npu="ethos-u55-128", debug=None, only=None, flags=None, **config):
    """Writes model.pte, any .ptd and the folder `intermediates`. Gives the file and the quantised module."""
    spec = EthosUCompileSpec(npu, extra_flags=flags).dump_intermediate_artifacts_to(
        str(folder / "intermediates")
    )
    if debug:
        spec.dump_debug_info(EthosUCompileSpec.DebugMode[debug])
    reference = quantised(module, inputs, spec, only)
    return save(lowered({"forward": (reference, inputs)}, spec, **config), folder), reference


def save(manager, folder):
    (folder / "model.pte").write_bytes(manager.buffer)
    manager.write_tensor_data_to_file(str(folder))
    return folder / "model.pte"


def on_executorch(path):
    """A function that runs a program with no delegates on ExecuTorch's own runtime."""
    program = Runtime.get().load_program(path)
    return lambda *inputs: arrays(program.load_method("forward").execute(list(inputs)))


def arrays(values):
    values = values if isinstance(values, list | tuple) else [values]
    return [np.array(x.detach().numpy() if torch.is_tensor(x) else x) for x in values]
