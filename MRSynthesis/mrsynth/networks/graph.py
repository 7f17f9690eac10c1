"""Run a network's ONNX graph on the CPU, without torch.

A stored graph lacks its weights, which it names as the state dictionary does. Importing the `onnx` package takes
0.45 s (version 1.24), over half of a small synthesis, and ONNX Runtime cannot list what a graph holds before it opens
the files that the graph names. So the few fields that matter are read and written here, by their numbers in onnx.proto.
"""

import os
from collections.abc import Iterator, Mapping

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # otherwise, from its import on, ONNX Runtime reports its use to its maker
import onnxruntime

onnxruntime.disable_telemetry_events()

INPUT, OUTPUT = "slices", "outputs"
MAX_GRAPH_BYTES = 16 * 2**20
MAX_MULTIPLE = 1024

# The fields that each kind of message may have; and for those that are checked in turn, their kind. Left out are
# functions, the domains of operators that are not standard, tensors in other files, and free text.
ALLOWED: dict[str, dict[int, str | None]] = {
    "model": {1: None, 7: "graph", 8: "operator set", 14: None},
    "operator set": {2: None},
    "graph": {1: "node", 5: "tensor", **dict.fromkeys((2, 11, 12, 13))},
    "node": {4: "operator", 5: "attribute", **dict.fromkeys((1, 2, 3))},
    "attribute": {5: "tensor", 6: "graph", **dict.fromkeys((1, 2, 3, 4, 7, 8, 9, 20))},
    "tensor": dict.fromkeys((1, 2, 4, 5, 7, 8, 9, 10)),
}
ENDLESS_OPERATOR = b"Loop"
ELEMENT_TYPES = {"float32": 1, "uint8": 2, "int8": 3, "int16": 5, "int32": 6, "int64": 7, "bool": 9}
VARINT, FIXED_64, DELIMITED, FIXED_32 = 0, 1, 2, 5  # protobuf's wire types


class GraphNetwork:
    """A network that takes one (1, channel, row, column) float32 slice a call. Several threads may call it at once.

    Raises ValueError if the `graph` is not allowed, or does not fit the `weights`.

    Attributes:
        multiple: That of which a slice's sides must be a multiple.
        local: Whether it takes slices of any size, and not only those of its training.
    """

    def __init__(self, graph: bytes, weights: Mapping[str, np.ndarray]) -> None:
        if len(graph) > MAX_GRAPH_BYTES:
            raise ValueError(f"its graph is over the limit of {MAX_GRAPH_BYTES // 2**20} MiB")
        _check(memoryview(graph), "model")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # a slice to each thread is faster than all threads on each slice
        options.log_severity_level = 4  # errors are raised anyway
        options.add_session_config_entry("session.load_model_format", "ONNX")
        whole = b"".join([graph, *(part for named in weights.items() for part in _initializer(*named))])
        try:
            self._session = onnxruntime.InferenceSession(whole, options, ["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's have no base of their own
            raise ValueError(f"its graph cannot be run: {error}") from error
        notes = self._session.get_modelmeta().custom_metadata_map
        self.multiple, self.local = int(notes.get("multiple", 0)), notes.get("local") == "True"
        if not 1 <= self.multiple <= MAX_MULTIPLE:
            raise ValueError(f"the multiple of its sides must lie between 1 and {MAX_MULTIPLE}")

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        try:
            return self._session.run([OUTPUT], {INPUT: np.ascontiguousarray(inputs)})[0]
        except Exception as error:
            raise RuntimeError(str(error)) from error


def _check(message: memoryview, kind: str) -> None:
    for number, content in _fields(message):
        if number not in ALLOWED[kind]:
            raise ValueError(f"its graph may hold only standard operators, and name no other file ({kind} {number})")
        inner = ALLOWED[kind][number]
        if inner == "operator" and content == ENDLESS_OPERATOR:
            raise ValueError("its graph may hold no loop")
        if inner in ALLOWED:
            _check(content, inner)


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview]]:
    """The number and the content of each field of a protobuf `message`."""
    at = 0
    while at < len(message):
        key, at = _read_varint(message, at)
        if key & 7 == DELIMITED:
            length, at = _read_varint(message, at)
        elif key & 7 == VARINT:
            length = _read_varint(message, at)[1] - at
        else:
            length = {FIXED_64: 8, FIXED_32: 4}.get(key & 7, len(message))
        if at + length > len(message):
            raise ValueError("its graph is not ONNX")
        yield key >> 3, message[at : at + length]
        at += length


def _read_varint(message: memoryview, at: int) -> tuple[int, int]:
    """The number that starts `at` this index, and the index after it."""
    value = 0
    for place, byte in enumerate(message[at : at + 10]):
        value |= (byte & 127) << 7 * place
        if byte < 128:
            return value, at + place + 1
    raise ValueError("its graph is not ONNX")


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def _number(field: int, value: int) -> bytes:
    return _varint(field << 3 | VARINT) + _varint(value)


def _start(field: int, length: int) -> bytes:
    """Of a field whose content has this `length`."""
    return _varint(field << 3 | DELIMITED) + _varint(length)


def _initializer(name: str, values: np.ndarray) -> tuple[bytes, memoryview]:
    """A model's graph that holds only this tensor, in two parts. protobuf merges it into the graph before it."""
    if values.dtype.name not in ELEMENT_TYPES:
        raise ValueError(f"the weight {name} is {values.dtype}")
    head = b"".join(_number(1, side) for side in values.shape) + _number(2, ELEMENT_TYPES[values.dtype.name])
    head += _start(8, len(name.encode())) + name.encode() + _start(9, values.nbytes)
    for outer in (5, 7):
        head = _start(outer, len(head) + values.nbytes) + head
    return head, values.ravel().data
