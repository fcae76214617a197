"""A `torch.nn.Module` as a function of a table. Imported only once the user has imported torch."""

from __future__ import annotations

import io
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import deepcopy
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import torch
from pandas.api.types import infer_dtype
from torch import Tensor, nn

from kinshap._runtime.arrays import Floats
from kinshap._runtime.workers import slices
from kinshap.tables.columns import NUMBER_LIKE
from kinshap.tables.containers import open_table

_CPU_BLOCK_ROWS, _GPU_BLOCK_ROWS = 1024, 4096
_WHOLE = {"integer", "boolean"}

_MODES = threading.Lock()
_CALLS: Counter[int] = Counter()
"""By a submodule's id, how many calls are holding it in eval mode."""
_WERE_TRAINING: set[int] = set()


class ModuleFunction:
    """Calls `forward` on blocks of one size.

    torch picks its kernels by shape, so a row's rounding would otherwise depend on the size of its
    batch, by a percent in half precision. A compiled module is also compiled only once.
    """

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        self._accepted: torch.dtype | None = None

    def __call__(self, table: Any) -> Floats:
        rows = table.detach() if isinstance(table, Tensor) else _as_tensor(table)
        tensors = list(chain(self.module.parameters(), self.module.buffers()))
        device = tensors[0].device if tensors else rows.device
        errors = []
        with _evaluating(self.module) as module, torch.no_grad():
            for dtype in self._input_types(rows, tensors):
                _check_range(rows, dtype)
                try:
                    outputs = _in_blocks(module, rows.to(device, dtype))
                except (RuntimeError, IndexError) as error:
                    if not _refuses(module, rows.to(device, dtype)):
                        raise
                    errors.append(error)
                else:
                    self._accepted = dtype
                    return outputs.cpu().double().numpy()
        if _has_embedding(self.module):
            errors[0].add_note(
                "An Embedding needs integer columns with no missing values, and codes below its "
                'size. dependence="marginal" and "copula" draw only codes that the background has.'
            )
        raise errors[0]

    def _input_types(self, rows: Tensor, tensors: list[Tensor]) -> list[torch.dtype]:
        """What the module may take, the likeliest first. Only its `forward` can tell."""
        types = [tensor.dtype for tensor in tensors if tensor.is_floating_point()][:1]
        if not types:
            types = [rows.dtype if rows.is_floating_point() else torch.float64, torch.float32]
        if not rows.is_floating_point():
            types.insert(0 if _has_embedding(self.module) else len(types), torch.int64)
        return [self._accepted] if self._accepted in types else types

    def __reduce__(self) -> tuple[Any, ...]:
        if not isinstance(self.module, torch.jit.ScriptModule):
            return ModuleFunction, (self.module,)
        torch.jit.save(self.module, archive := io.BytesIO())
        return _from_script, (archive.getvalue(),)


def _from_script(archive: bytes) -> ModuleFunction:
    return ModuleFunction(torch.jit.load(io.BytesIO(archive)))


def _in_blocks(module: nn.Module, rows: Tensor) -> Tensor:
    size = _CPU_BLOCK_ROWS if rows.is_cpu else _GPU_BLOCK_ROWS
    outputs = []
    for part in slices(len(rows), size):
        own = rows[part]
        # Always a copy, since a module may write to its input.
        block = torch.cat([own, own[-1:].expand(size - len(own), -1)]).contiguous()
        outputs.append(_as_columns(module(block), size)[: len(own)])
    return torch.cat(outputs)


def _refuses(module: nn.Module, rows: Tensor) -> bool:
    """Only an error that repeats says that the type is wrong. Any other is the user's to see."""
    try:
        _in_blocks(module, rows)
    except (RuntimeError, IndexError):
        return True
    return False


def _evaluating(module: nn.Module) -> AbstractContextManager[nn.Module]:
    """The module as its own `eval()` makes it, with the user's left as it was."""
    parts = list(module.modules())
    if not (any(map(_has_own_modes, parts)) and any(getattr(p, "training", 0) for p in parts)):
        return _with_flags_off(module)
    # The user's `train()` may do what no second call undoes, such as merging weights.
    try:
        twin = deepcopy(getattr(module, "_orig_mod", module))
    except Exception as error:
        error.add_note("The module has its own train(), so kinshap copies it. Call eval() first.")
        raise
    twin.eval()
    return nullcontext(twin)


def _has_own_modes(part: nn.Module) -> bool:
    methods = (getattr(part, name) for name in ("train", "eval"))
    return not all(str(getattr(each, "__module__", "")).startswith("torch.") for each in methods)


@contextmanager
def _with_flags_off(module: nn.Module) -> Iterator[nn.Module]:
    """Each submodule is in eval mode until the last call that uses it ends, in any thread.

    Flags are set one by one, because `train()` would give all submodules the same mode.
    """
    # A compiled wrapper's flag is that of the module inside it, and a frozen script has none.
    parts = [p for p in module.modules() if hasattr(p, "training") and not hasattr(p, "_orig_mod")]
    with _MODES:
        _CALLS.update(map(id, parts))
    try:
        with _MODES:
            for part in parts:
                if part.training:
                    _WERE_TRAINING.add(id(part))
                    part.training = False
        yield module
    finally:
        with _MODES:
            for part in parts:
                _CALLS[key := id(part)] -= 1
                if not _CALLS[key]:
                    del _CALLS[key]
                    if key in _WERE_TRAINING:
                        _WERE_TRAINING.remove(key)
                        part.training = True


def _as_tensor(table: Any) -> Tensor:
    """Integers where every column holds whole numbers by its type, and else floats."""
    if not (isinstance(table, np.ndarray) and table.dtype.kind == "f"):
        frame = open_table(table, "X")[0]
        are_whole = [_is_whole(str(name), column) for name, column in frame.items()]
        if all(are_whole):
            table = frame.to_numpy(dtype=np.int64)
        elif all(isinstance(dtype, np.dtype) and dtype.kind != "O" for dtype in frame.dtypes):
            table = frame.to_numpy(dtype=float)
        else:
            table = np.column_stack(
                [column.to_numpy(dtype=float, na_value=np.nan) for _, column in frame.items()]
            )
    return torch.from_numpy(np.require(table, requirements=["C", "W"]))


def _is_whole(name: str, column: pd.Series) -> bool:
    is_coded = isinstance(column.dtype, pd.CategoricalDtype)
    kind = infer_dtype(column.cat.categories if is_coded else column, skipna=True)
    if kind not in NUMBER_LIKE and column.notna().any():
        raise TypeError(
            f"A torch module takes numbers, but column {name!r} holds {column.dropna().iloc[0]!r}. "
            "Encode the column, or pass a function that encodes a table and calls the module."
        )
    return kind in _WHOLE and not column.hasnans


def _check_range(rows: Tensor, dtype: torch.dtype) -> None:
    if dtype == torch.float16 and (beyond := rows.to(dtype).isinf()).any():
        row, column = beyond.nonzero()[0].tolist()
        raise ValueError(
            f"Column {column} holds {rows[row, column]:g}, which is too large for a module in "
            "float16. Scale the column as in training, or pass module.float()."
        )


def _has_embedding(module: nn.Module) -> bool:
    """By name, which is all that TorchScript keeps of a class."""
    names = (getattr(part, "original_name", type(part).__name__) for part in module.modules())
    return any(name in ("Embedding", "EmbeddingBag") for name in names)


def _as_columns(result: Any, n_rows: int) -> Tensor:
    """(rows, outputs). The tensors of a tuple stand side by side, so that none is guessed at."""
    parts = list(result) if isinstance(result, tuple | list) else [result]
    for part in parts or [result]:
        if not isinstance(part, Tensor) or part.shape[:1] != (n_rows,):
            what = f"shape {tuple(part.shape)}" if isinstance(part, Tensor) else type(part).__name__
            raise TypeError(
                f"The module returned {what} for {n_rows} rows, and not a tensor with one result a "
                "row. Wrap it in a module that returns only the tensor to explain."
            )
    return torch.cat([part.reshape(n_rows, -1) for part in parts], dim=1)
