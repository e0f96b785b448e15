"""Give the leaves of the tree just grown the values that the loss asks for."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from weald.grow.gradients import Gradients
from weald.grow.writer import Writer
from weald.model.nodes import FLAG_BITS, LEAF, Nodes
from weald.model.trees import LEAF_WEIGHTS, NODES
from weald.runtime.arrays import FloatMatrix, Floats, Int32s, Ints, ReadOnly
from weald.runtime.instructions import lowest_bit
from weald.runtime.kernel import kernel

_WEIGHT, _GRADIENT, _HESSIAN, _SQUARE = range(4)


@kernel
def take_newton_steps(
    writer: Writer,
    rows: Gradients,
    row_leaves: ReadOnly[Int32s],
    slot: int,
    damping: float,
    sums: FloatMatrix,
) -> None:
    """Describe the last tree as a least-squares fit of the gradients, with a Newton step at each leaf."""
    first = writer.starts[writer.n_trees - 1]
    nodes, impurities = writer.nodes[first[NODES] :], writer.node_impurities[first[NODES] :]
    for block in range(len(rows.in_bag)):
        mask = rows.in_bag[block]
        while mask:
            row, mask = 64 * block + lowest_bit(mask), mask & (mask - 1)
            weight, gradient = rows.weights[row] if len(rows.weights) else 1.0, rows.gradients[slot, row]
            own = sums[row_leaves[row]]
            own[_WEIGHT] += weight
            own[_GRADIENT] += weight * gradient
            own[_HESSIAN] += weight * rows.hessians[slot, row] if len(rows.hessians) else weight
            own[_SQUARE] += weight * gradient * gradient
    leaf = writer.used[LEAF_WEIGHTS]
    for index in range(len(sums) - 1, -1, -1):
        node, own = nodes[index], sums[index]
        if node["tag"] & LEAF:
            is_curved = own[_HESSIAN] > 1e-150 * own[_WEIGHT]
            node["number"] = -damping * own[_GRADIENT] / own[_HESSIAN] if is_curved else 0.0
            node["link"], node["tag"], leaf = slot, node["tag"] >> FLAG_BITS << FLAG_BITS | LEAF, leaf - 1
            writer.leaf_weights[leaf] = own[_WEIGHT]
        else:
            for which in range(sums.shape[1]):
                own[which] = sums[node["link"], which] + sums[node["link"] + 1, which]
        mean = own[_GRADIENT] / own[_WEIGHT]
        impurities[index] = max(own[_SQUARE] / own[_WEIGHT] - mean * mean, 0.0)


def search_lines(
    nodes: Nodes, row_leaves: Int32s, in_bag: NDArray[np.bool_], best_step: Callable[[Ints], float]
) -> None:
    """Set each leaf to `best_step` of its rows."""
    # Rows outside the bag sort last. NumPy sorts narrow keys in linear time.
    keys = np.where(in_bag, row_leaves[: len(in_bag)], len(nodes)).astype(np.min_scalar_type(len(nodes)))
    order, leaves = np.argsort(keys, kind="stable"), np.flatnonzero(nodes["tag"] & LEAF)
    groups = np.split(order, np.cumsum(nodes["tag"][leaves] >> FLAG_BITS))
    nodes["number"][leaves] = [best_step(rows) for rows in groups[:-1]]


@kernel
def restore_directions(nodes: Nodes, directions: ReadOnly[Ints], scratch: FloatMatrix) -> None:
    """Clip leaves that were set one by one, so that the tree is monotonic again."""
    values: Floats = scratch[0]
    counts, lower, upper = scratch[1], scratch[2], scratch[3]
    for index in range(len(nodes) - 1, -1, -1):
        node = nodes[index]
        values[index], counts[index] = node["number"], node["tag"] >> FLAG_BITS
        if not node["tag"] & LEAF:
            left, right = node["link"], node["link"] + 1
            counts[index] = counts[left] + counts[right]
            values[index] = values[left] + counts[right] / counts[index] * (values[right] - values[left])
    lower[0], upper[0] = -np.inf, np.inf
    for index in range(len(nodes)):
        node = nodes[index]
        if node["tag"] & LEAF:
            node["number"] = min(max(node["number"], lower[index]), upper[index])
            continue
        left, right, direction = (
            np.int64(node["link"]),
            node["link"] + 1,
            directions[node["tag"] >> FLAG_BITS],
        )
        lower[left] = lower[right] = lower[index]
        upper[left] = upper[right] = upper[index]
        if direction:
            low, high = (left, right) if direction > 0 else (right, left)
            upper[low] = lower[high] = min(
                max(values[left] / 2 + values[right] / 2, lower[index]), upper[index]
            )
