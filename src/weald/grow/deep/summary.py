"""What a stretch of samples predicts, worked out from the targets themselves."""

from __future__ import annotations

import math

import numpy as np

from weald.grow.deep.state import ABSOLUTE, COUNT_SHIFT, SQUARED, Work, label_of, row_of
from weald.runtime.cells import cell, locate
from weald.runtime.kernel import inline, kernel, run


@inline
def weight_of(work: Work, sample: int) -> float:
    return float(work.goal.weights[row_of(sample)] if len(work.goal.weights) else sample >> COUNT_SHIFT)


@inline
def add_entry(work: Work, slot: int, value: float) -> None:
    """Zeros are left out, which keeps the leaves of many classes small."""
    summary = work.summary
    summary.slots[summary.n_entries], summary.values[summary.n_entries] = slot, value
    summary.n_entries += (value != 0) | (work.goal.n_slots == 1)


@inline
def summarise_node(work: Work, node: np.void) -> None:
    work.summary.start, work.summary.stop = node["start"], node["stop"]
    run(work.summarise, work)


@inline
def predicted_value(work: Work, node: np.void) -> float:
    """The value that monotonic constraints bound: the one output, or the chance of the second class."""
    summarise_node(work, node)
    summary, value = work.summary, 0.0
    for entry in range(summary.n_entries):
        if summary.slots[entry] == work.goal.n_slots - 1:
            value = summary.values[entry]
    return value


@kernel
def summarise(work: Work) -> None:
    """Fill `work.summary` for its samples, which may be in any order."""
    summary = work.summary
    summary.n_entries = 0
    if len(work.goal.labels):
        if not _summarise_one_class(work):
            _count_classes(work)
    elif work.limits.criterion == ABSOLUTE:
        run(work.summarise_medians, work)
    else:
        _average_numbers(work)
    summary.impurity *= work.limits.impurity_scale


@inline
def _summarise_one_class(work: Work) -> bool:
    """Most leaves hold one class, and are spared the counting. Returns whether this one does."""
    summary, samples = work.summary, work.tree.samples
    first, weight, differences = samples[summary.start], 0.0, 0
    for position in range(summary.start, summary.stop):
        weight += weight_of(work, samples[position])
        differences |= samples[position] ^ first
    summary.slots[0], summary.values[0] = label_of(first), 1.0
    summary.n_entries, summary.weight, summary.impurity = 1, weight, 0.0
    return label_of(differences) == 0


@inline
def _count_classes(work: Work) -> None:
    summary, class_weights = work.summary, work.summary.class_weights
    n_present = 0
    for position in range(summary.start, summary.stop):
        sample = work.tree.samples[position]
        label: int = label_of(sample)
        summary.slots[n_present] = label
        n_present += class_weights[label] == 0
        class_weights[label] += weight_of(work, sample)
    weight, impurity = 0.0, 0.0
    for entry in range(n_present):
        weight += float(class_weights[summary.slots[entry]])
    for entry in range(n_present):
        label = summary.slots[entry]
        share, class_weights[label] = class_weights[label] / weight, 0.0
        summary.values[entry] = share
        if 0 < share < 1:
            impurity += share * (1 - share if work.limits.criterion == SQUARED else -math.log(share))
    summary.n_entries, summary.weight, summary.impurity = n_present, weight, impurity


@inline
def _average_numbers(work: Work) -> None:
    summary, samples = work.summary, work.tree.samples
    weight, loss = 0.0, 0.0
    for position in range(summary.start, summary.stop):
        weight += weight_of(work, samples[position])
    for output in range(work.goal.n_slots):
        column = locate(work.goal.numbers, output)
        # Measured from one of them, equal targets have exactly their own value as their mean.
        first = cell(row_of(samples[summary.start]), column)
        half_offset, differ = 0.0, False
        for position in range(summary.start + 1, summary.stop):
            target = cell(row_of(samples[position]), column)
            half_offset += weight_of(work, samples[position]) / weight * (target / 2 - first / 2)
            differ |= target != first
        mean = first + half_offset + half_offset
        if work.limits.criterion != SQUARED:
            mean = max(mean, 0.0)
        add_entry(work, output, mean)
        for position in range(summary.start, summary.stop if differ else summary.start):
            target = cell(row_of(samples[position]), column)
            if work.limits.criterion == SQUARED:
                loss += weight_of(work, samples[position]) * (target - mean) * (target - mean)
            elif target > 0 and mean > 0:
                loss += weight_of(work, samples[position]) * target * math.log(target / mean)
    summary.weight, summary.impurity = weight, loss / weight
