"""What an ONNX file must meet before its weights are loaded or its operations run."""

import math
from collections import Counter
from pathlib import Path

import onnx
from onnx import AttributeProto, TensorProto, helper
from onnx.external_data_helper import ExternalDataInfo

from hw_sim.errors import InputError
from hw_sim.graph.limits import MAX_NODE_VALUES, MAX_VALUES

MAX_FILE_BYTES = 2**31  # a protobuf message ends there
# Those that the writer uses. None of them loops, and none takes a size from the values of its input.
OPERATIONS = {
    *("Conv", "Gemm", "MaxPool", "ReduceSum", "Flatten", "Gather", "Identity", "Cast", "Where"),
    *("Add", "Sub", "Mul", "Div", "Max", "Relu", "Floor", "Clip", "GreaterOrEqual"),
}
_PLAIN_ATTRIBUTES = AttributeProto.INT, AttributeProto.INTS, AttributeProto.FLOAT, AttributeProto.STRING
_SMALL = 16  # values of a constant that can decide a shape, such as axes


def check_file_size(path: Path) -> None:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise _refusal(path, "is larger than the 2 GiB that ONNX allows in one file")


def check_weights(model: onnx.ModelProto, path: Path) -> None:
    """Each constant has the bytes that its shape claims, in the file itself or in one in its folder."""
    folder, taken = path.parent.resolve(), Counter[Path]()
    for tensor in model.graph.initializer:
        count = math.prod(tensor.dims)
        size = count * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        if tensor.data_location == TensorProto.EXTERNAL:
            place = ExternalDataInfo(tensor)
            file = (folder / place.location).resolve()
            if place.basepath or not file.is_relative_to(folder):
                raise _refusal(path, f"takes {tensor.name!r} from a file outside its folder")
            if not file.is_file():
                raise InputError(
                    f"{path} is damaged without its weights, {place.location!r}. Put that file beside it."
                )
            taken[file] += size
            is_held = place.length == size and taken[file] <= file.stat().st_size
        else:
            is_held = size == len(tensor.raw_data) or count == len(tensor.float_data or tensor.int64_data)
        if not is_held:
            raise _refusal(path, f"is damaged: it does not hold the {count:,} values of {tensor.name!r}")


def check_operations(model: onnx.ModelProto, path: Path, steps: int) -> int:
    """Gives the most values that one operation makes for one sample. The model unrolls so many `steps`."""
    graph = model.graph
    if model.functions or model.training_info or graph.sparse_initializer:
        raise _refusal(path, "has functions, training steps or sparse constants, which nmcil does not write")
    for node in graph.node:
        is_plain = all(each.type in _PLAIN_ATTRIBUTES and not each.HasField("t") for each in node.attribute)
        if node.domain or node.op_type not in OPERATIONS or not is_plain:
            raise _refusal(path, f"has an operation that nmcil does not write ({node.op_type[:50]!r})")
    sizes = _sizes(model)
    made = [sizes[name] for node in graph.node for name in node.output]
    amounts = {
        "one operation makes": (max(made, default=0), MAX_NODE_VALUES),
        "one step makes": (sum(made) // steps, MAX_VALUES),
        "it takes": (sum(sizes[value.name] for value in graph.input), MAX_VALUES),
    }
    for what, (amount, limit) in amounts.items():
        if amount > limit:
            raise _refusal(
                path, f"is too large: {what} {amount:,} values a sample, and the limit is {limit:,}"
            )
    return max(made, default=0)


def _sizes(model: onnx.ModelProto) -> dict[str, int]:
    """Of each value for one sample, as they follow from the inputs, whatever the file states of them."""
    outline = onnx.GraphProto(node=model.graph.node, input=model.graph.input)
    for value in outline.input:
        value.type.tensor_type.shape.dim[0].dim_value = 1
    for tensor in model.graph.initializer:
        if math.prod(tensor.dims) <= _SMALL and tensor.data_location != TensorProto.EXTERNAL:
            outline.initializer.append(tensor)
        else:
            outline.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
    bare = onnx.ModelProto(graph=outline, ir_version=model.ir_version, opset_import=model.opset_import)
    inferred = onnx.shape_inference.infer_shapes(bare, strict_mode=True).graph
    shapes = {
        value.name: value.type.tensor_type.shape.dim for value in (*inferred.input, *inferred.value_info)
    }
    if any(axis.dim_value < 1 for shape in shapes.values() for axis in shape):
        raise ValueError("a shape does not follow from its input")
    return {name: math.prod(axis.dim_value for axis in shape) for name, shape in shapes.items()}


def _refusal(path: Path, fault: str) -> InputError:
    return InputError(f"{path} {fault}. Export the network again.")
