"""An ONNX graph, written one operator at a time."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import AttributeProto, ModelProto, helper, numpy_helper

import weald

ML = "ai.onnx.ml"
Name = str
"""Of a value in the graph. Rows run down its first axis."""


class Graph:
    def __init__(self, title: str) -> None:
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid(ML, 5)]
        self.model = ModelProto(
            ir_version=10, opset_import=opsets, producer_name="weald", producer_version=weald.__version__
        )
        self.model.graph.name = title
        self._taken: set[Name] = set()
        self._numbers = count()

    def add_input(self, wish: str, dtype: DTypeLike, width: int) -> Name:
        self.model.graph.input.append(_declare(name := self._claim(wish), dtype, [width]))
        return name

    def add_output(self, wish: str, value: Name, dtype: DTypeLike, row_shape: Iterable[int] = ()) -> None:
        self.model.graph.output.append(_declare(name := self._claim(wish), dtype, row_shape))
        self.model.graph.node.add(op_type="Identity", input=[value], output=[name])

    def __call__(self, operator: str, *inputs: Name | ArrayLike, **attributes: Any) -> Name:
        """Apply an operator. An input that is not a name is a constant."""
        return self.several(1, operator, *inputs, **attributes)[0]

    def several(
        self, n_outputs: int, operator: str, *inputs: Name | ArrayLike, domain: str = "", **attributes: Any
    ) -> list[Name]:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        outputs = [self._claim(f"{operator}_{next(self._numbers)}") for _ in range(n_outputs)]
        node = self.model.graph.node.add(op_type=operator, domain=domain, input=names, output=outputs)
        for name, value in attributes.items():
            if isinstance(value, np.ndarray) and value.dtype == np.int64:
                # The helper would look at the type of each of millions of numbers.
                node.attribute.add(name=name, type=AttributeProto.INTS, ints=value.tolist())
            else:
                stored = numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
                node.attribute.append(helper.make_attribute(name, stored))
        return outputs

    def columns(self, matrix: Name, start: int, stop: int) -> Name:
        return self("Slice", matrix, [start], [stop], [1])

    def _constant(self, value: ArrayLike) -> Name:
        name = self._claim(f"constant_{next(self._numbers)}")
        self.model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def _claim(self, name: str) -> Name:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name


def _declare(name: Name, dtype: DTypeLike, row_shape: Iterable[int]) -> Any:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, kind, ["rows", *row_shape])
