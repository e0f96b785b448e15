"""Give the leaves of the tree just grown the values that the loss asks for."""

from __future__ import annotations

import numpy as np

from weald.grow.gradients import Gradients
from weald.grow.quantiles import Sample, quantile_of, weights_at
from weald.grow.writer import Writer
from weald.model.nodes import FLAG_BITS, LEAF, Nodes
from weald.model.trees import LEAF_WEIGHTS, NODES
from weald.runtime.arrays import FloatMatrix, Floats, Int32s, Ints, ReadOnly
from weald.runtime.instructions import lowest_bit
from weald.runtime.kernel import kernel
from weald.runtime.lanes import WIDTH, load, maximum, minimum, splat, total, where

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


@kernel
def gather_residuals(
    nodes: ReadOnly[Nodes],
    rows: Gradients,
    row_leaves: ReadOnly[Int32s],
    target: ReadOnly[Floats],
    scores: ReadOnly[Floats],
    sample: Sample,
    stops: Ints,
) -> None:
    """List the residuals of the rows in the bag leaf by leaf, and where each leaf's stop."""
    position = 0
    for index in range(len(nodes)):
        stops[index] = position
        position += nodes[index]["tag"] >> FLAG_BITS if nodes[index]["tag"] & LEAF else 0
    for block in range(len(rows.in_bag)):
        mask = rows.in_bag[block]
        while mask:
            row, mask = 64 * block + lowest_bit(mask), mask & (mask - 1)
            position = stops[row_leaves[row]]
            stops[row_leaves[row]], sample.values[position] = position + 1, target[row] - scores[row]
            if len(rows.weights):
                sample.weights[position] = rows.weights[row]


@kernel
def search_lines(
    nodes: Nodes, sample: Sample, stops: ReadOnly[Ints], level: float, interpolates: bool, delta: float
) -> None:
    """Set each leaf to a quantile of its residuals. With Huber's `delta`, take Friedman's one step from there."""
    for index in range(len(nodes)):
        node, stop = nodes[index], stops[index]
        if not node["tag"] & LEAF:
            continue
        start = stop - (node["tag"] >> FLAG_BITS)
        node["number"] = step = quantile_of(sample, start, stop, level, interpolates)
        if delta:
            clipped = weights = splat(0.0)
            for position in range(start, stop, WIDTH):
                weight = weights_at(sample.weights, position, stop)
                excess = minimum(maximum(load(sample.values, position) - step, -delta), delta)
                clipped, weights = clipped + where(weight > 0, excess * weight, 0.0), weights + weight
            node["number"] += total(clipped) / total(weights)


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
