"""Run a script: every split of every tree for every row, but on bytes, so 64 rows to an instruction."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from weald.data.table import Table
from weald.predict.channels import ROWS, RUN, Source, fill_channels
from weald.predict.descent import Walkable
from weald.predict.script import BITMAP_BYTES, Script
from weald.runtime.arrays import Bytes, FloatMatrix, Floats
from weald.runtime.fetch import take
from weald.runtime.kernel import inline, kernel
from weald.runtime.lanes import WIDTH, convert, load, splat, store, where
from weald.runtime.masks import look_up
from weald.runtime.memory import aligned_empty
from weald.runtime.pool import share_tasks
from weald.runtime.stack import on_stack
from weald.runtime.struct import at_address

_STEPS, _BITMAPS, _OUTPUTS = range(3)
# Rows times steps: about 50 microseconds' worth, and 5 milliseconds'.
_WORK_WORTH_A_THREAD, _WORK_IN_A_TASK = 2**23, 2**29
_LABELS_AT_ONCE, _FEWEST_TREES_AT_ONCE = 2**22, 16

ByteMatrix = Annotated[NDArray[np.uint8], np.uint8, 2]
_script_at = at_address(Script)


def replay(script: Script, forest: Walkable, table: Table, n_threads: int, scores: FloatMatrix) -> None:
    """Fill in the scores of a table."""
    source = Source.of(table)

    def score_rows(span: slice, channels: Bytes) -> None:
        sums = aligned_empty(scores.shape[1] * ROWS)
        _replay(script, forest, source, span.start, channels, sums, scores[span])

    _share_rows(script, table.n_rows, n_threads, 1, score_rows)


def _share_rows(
    script: Script, n_rows: int, n_threads: int, share_of_trees: float, run: Callable[[slice, Bytes], None]
) -> None:
    """Call `run` on spans of whole blocks, each time with room for the channels."""
    work = n_rows * (int(len(script.steps) * share_of_trees) + len(script.thresholds))
    n_threads = min(n_threads, work // _WORK_WORTH_A_THREAD + 1)
    n_tasks = n_threads * (work // (n_threads * _WORK_IN_A_TASK) + 1)
    size = -(-n_rows // (n_tasks * ROWS)) * ROWS

    def run_spans(numbers: Iterable[int]) -> None:
        channels = aligned_empty(script.n_channels * ROWS, np.uint8)
        for number in numbers:
            run(slice(number * size, min((number + 1) * size, n_rows)), channels)

    if n_tasks == 1:
        run_spans([0])
    else:
        share_tasks(run_spans, -(-n_rows // size), n_threads)


@kernel
def _replay(
    script: Script,
    forest: Walkable,
    source: Source,
    first_row: int,
    channels: Bytes,
    sums: Floats,
    scores: FloatMatrix,
) -> None:
    labels = on_stack(ROWS, np.uint8)
    for first in range(0, len(scores), ROWS):
        fill_channels(script, source, first_row + first, first_row + len(scores), channels)
        for at in range(0, len(sums), WIDTH):
            store(sums, at, splat(forest.baseline[at // ROWS]))
        for tree in range(len(script.tree_starts) - 1):
            _label_rows(script, tree, channels, labels)
            _add_outputs(script, tree, labels, sums)
        for at in range(0, len(sums) if forest.divisor != 1 else 0, WIDTH):
            store(sums, at, load(sums, at) / forest.divisor)
        _write_scores(sums, first, scores)


def replay_stages(
    script: Script, baseline: Floats, table: Table, n_threads: int, trees_in_a_stage: int
) -> Iterator[FloatMatrix]:
    """The running sums after each stage. Many stages' trees are replayed together, and their labels kept."""
    n_trees, n_blocks, source = len(script.tree_starts) - 1, -(-table.n_rows // ROWS), Source.of(table)
    n_kept = max(_LABELS_AT_ONCE // table.n_rows, _FEWEST_TREES_AT_ONCE)
    n_kept = min(-(-n_kept // trees_in_a_stage) * trees_in_a_stage, n_trees)
    labels = aligned_empty((n_blocks, n_kept * ROWS), np.uint8)
    sums = aligned_empty((n_blocks, len(baseline) * ROWS))
    sums[:] = np.repeat(baseline, ROWS)

    def label_rows(trees: range, span: slice, channels: Bytes) -> None:
        for_blocks = labels[span.start // ROWS :]
        _label(script, source, span.start, span.stop, trees.start, trees.stop, channels, for_blocks)

    for first in range(0, n_trees, n_kept):
        trees = range(first, min(first + n_kept, n_trees))
        _share_rows(script, table.n_rows, n_threads, len(trees) / n_trees, partial(label_rows, trees))
        for tree in trees[::trees_in_a_stage]:
            scores = np.empty((table.n_rows, len(baseline)))
            _add_stage(script._address, labels, first, tree, tree + trees_in_a_stage, sums, scores)
            yield scores


@kernel
def _label(
    script: Script,
    source: Source,
    first_row: int,
    last_row: int,
    first_tree: int,
    last_tree: int,
    channels: Bytes,
    labels: ByteMatrix,
) -> None:
    """`labels` has a row for each block, with the labels of one tree after another."""
    for first in range(first_row, last_row, ROWS):
        fill_channels(script, source, first, last_row, channels)
        block = labels[(first - first_row) // ROWS]
        for tree in range(first_tree, last_tree):
            _label_rows(script, tree, channels, block[(tree - first_tree) * ROWS :])


@kernel
def _add_stage(
    script_address: int,
    labels: ByteMatrix,
    first_labelled: int,
    first_tree: int,
    last_tree: int,
    sums: FloatMatrix,
    scores: FloatMatrix,
) -> None:
    script = _script_at(script_address)
    for block in range(len(sums)):
        for tree in range(first_tree, last_tree):
            _add_outputs(script, tree, labels[block][(tree - first_labelled) * ROWS :], sums[block])
        _write_scores(sums[block], block * ROWS, scores)


@inline
def _write_scores(sums: Floats, first: int, scores: FloatMatrix) -> None:
    for slot in range(scores.shape[1]):
        for row in range(min(ROWS, len(scores) - first)):
            scores[first + row, slot] = sums[slot * ROWS + row]


@inline
def _answer_categories(script: Script, tree: int, channels: Bytes) -> None:
    answer = script.first_answer * ROWS
    for split in range(script.tree_starts[tree, _BITMAPS], script.tree_starts[tree + 1, _BITMAPS]):
        bitmap = load(script.bitmaps, split * BITMAP_BYTES, BITMAP_BYTES)
        start = script.bitmap_channels[split] * ROWS
        for at in range(0, ROWS, BITMAP_BYTES):
            byte = look_up(bitmap, load(channels, start + at, BITMAP_BYTES))
            store(channels, answer + at, byte & load(channels, start + ROWS + at, BITMAP_BYTES))
        answer += ROWS


@inline
def _label_rows(script: Script, tree: int, channels: Bytes, labels: Bytes) -> None:
    _answer_categories(script, tree, channels)
    starts, stops = script.tree_starts[tree], script.tree_starts[tree + 1]
    label = splat(np.uint8(0), ROWS)
    for index in range(starts[_STEPS], stops[_STEPS]):
        step = script.steps[index]
        goes_right = load(channels, step["channel"] * ROWS, ROWS) > step["cut"]
        label = where((label == step["parent"]) & goes_right, step["child"], label)
    store(labels, 0, label)


@inline
def _add_outputs(script: Script, tree: int, labels: Bytes, sums: Floats) -> None:
    starts, stops = script.tree_starts[tree], script.tree_starts[tree + 1]
    n_labels = stops[_STEPS] - starts[_STEPS] + 1
    for output in range(starts[_OUTPUTS], stops[_OUTPUTS]):
        first_sum, first_value = script.outputs[output, 0] * ROWS, script.outputs[output, 1]
        for at in range(0, ROWS, RUN):
            value = take(script.values, first_value, n_labels, convert(load(labels, at, RUN), np.int64))
            store(sums, first_sum + at, load(sums, first_sum + at, RUN) + value)
