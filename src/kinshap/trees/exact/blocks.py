"""Rows as the exact algorithms read them, and which of them fail a step's condition."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from kinshap._numba import WORD, above, kernel, part_of_kernel
from kinshap._runtime.arrays import Floats, Ints
from kinshap.trees.bins import as_columns


class Block(NamedTuple):
    """Rows as the kernels read them."""

    columns: Floats
    """(features, at least a word of rows)"""
    gaps: Ints
    """(features, words) A bit a row, set for NaN."""
    n_rows: int
    answers: Ints = np.zeros((0, 0), np.uint32)
    """(distinct splits, words) Each split's `missed_rows` before its flip, if worked out ahead."""

    @classmethod
    def of(cls, matrix: Floats) -> Block:
        n_rows, n_features = matrix.shape
        if n_rows >= WORD:
            columns = as_columns(matrix, n_features)
        else:
            columns = np.zeros((n_features, WORD))
            columns[:, :n_rows] = matrix.T
        gaps = np.zeros((n_features, padded(n_rows) // WORD), np.uint32)
        packed = np.packbits(np.isnan(columns[:, :n_rows]), axis=1, bitorder="little")
        gaps.view(np.uint8)[:, : packed.shape[1]] = packed
        return cls(columns, gaps, n_rows)


def padded(n_rows: int) -> int:
    """Kernels work on whole words of rows."""
    return -(-n_rows // WORD) * WORD


@part_of_kernel
def condition(step: Any) -> Any:
    """What `missed_rows` needs, read once so that it stays in registers."""
    return step.feature, step.first_edge, step.n_edges, step.flip, step.gap_flip, step.split


@part_of_kernel
def missed_rows(condition: Any, edges: Floats, block: Block, word: int) -> Any:
    """A bit for each row of one word of rows, set if the row fails the condition."""
    flip, split = condition[3], condition[5]
    if len(block.answers):
        return np.uint32(block.answers[split, np.uint64(word)] ^ flip)
    return np.uint32(_answer(condition, edges, block, word) ^ flip)


@part_of_kernel
def _answer(condition: Any, edges: Floats, block: Block, word: int) -> Any:
    feature, first_edge, n_edges, _, gap_flip, _ = condition
    columns, gaps, _, _ = block
    # The last word is read from further back, so that the columns need no padded copy.
    start = min(word * WORD, columns.shape[1] - WORD)
    odd = np.uint32(0)
    for edge in range(np.uint64(first_edge), np.uint64(first_edge + n_edges)):
        odd ^= above(columns, (feature, start), edges[edge])
    return np.uint32(odd >> word * WORD - start ^ gap_flip & gaps[feature, np.uint64(word)])


@kernel(cache=True)
def answer_splits(steps: Any, edges: Floats, block: Block, answers: Ints) -> None:
    for k in range(len(steps)):
        test = condition(steps[k])
        for word in range(answers.shape[1]):
            answers[k, word] = _answer(test, edges, block, word)
