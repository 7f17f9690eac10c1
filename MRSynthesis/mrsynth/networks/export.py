"""Trace a network into the ONNX graph that `networks.graph` runs."""

import io
import warnings
from math import ceil

import numpy as np
import onnx
import torch
from torch import nn

from mrsynth.networks import is_local, multiple_of
from mrsynth.networks.graph import INPUT, OUTPUT, GraphNetwork

OPERATOR_SET = 17
TRACED_SIDE = 64  # of a local network's sample, in pixels
MAX_DIFFERENCE = 1e-3  # between the two runtimes, as a share of the greatest output


def export_graph(network: nn.Module, channels: int, size: int) -> bytes:
    """The graph of `network` without its weights, for one slice of so many `channels`.

    Unless the network is local, the slice has `size` pixels a side. Raises ValueError if there is no such graph, or
    if it computes something else, as when `forward` branches on its input's values.
    """
    local, multiple = is_local(network), multiple_of(network)
    side = ceil(TRACED_SIDE / multiple) * multiple if local else size
    traced, file = torch.rand(1, channels, side, side) * 2 - 1, io.BytesIO()
    # The tracing exporter needs no further package, and takes a tenth of a second where the newer one takes several.
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        try:
            torch.onnx.export(
                network.eval(),
                (traced,),
                file,  # type: ignore[arg-type]
                dynamo=False,
                opset_version=OPERATOR_SET,
                input_names=[INPUT],
                output_names=[OUTPUT],
                dynamic_axes={name: {2: "rows", 3: "columns"} for name in (INPUT, OUTPUT) if local},
                # These three leave each weight as an input under its own name, whatever its values are.
                export_params=False,
                do_constant_folding=False,
                keep_initializers_as_inputs=True,
            )
        except RuntimeError as error:
            raise ValueError(f"the network cannot be exported to ONNX: {str(error).splitlines()[0]}") from error
    whole = onnx.load_from_string(file.getvalue())
    del whole.graph.input[1:]
    model = onnx.ModelProto(ir_version=whole.ir_version, graph=whole.graph, opset_import=[{"version": OPERATOR_SET}])
    onnx.helper.set_model_props(model, {"multiple": str(multiple), "local": str(local)})
    graph = model.SerializeToString()
    _verify(graph, network, torch.rand(1, channels, side + local * multiple, side + local * 3 * multiple) * 2 - 1)
    return graph


def _verify(graph: bytes, network: nn.Module, sample: torch.Tensor) -> None:
    with torch.no_grad():
        expected = network(sample).numpy()
    weights = {name: tensor.numpy() for name, tensor in network.state_dict().items()}
    try:
        found = GraphNetwork(graph, weights)(sample.numpy())
    except RuntimeError as error:
        raise ValueError(f"the network's ONNX graph does not run: {error}") from error
    if found.shape != expected.shape or np.abs(found - expected).max() > MAX_DIFFERENCE * np.abs(expected).max():
        raise ValueError("the network's ONNX graph gives other results than the network")
