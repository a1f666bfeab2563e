"""The pieces that the kernels cannot write. numpy can follow any strides."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from pyvlpre.runtime.tensors import as_array
from pyvlpre.tracing.levels import BYTES
from pyvlpre.tracing.pieces import CHANNEL, FRAME, Piece, X, Y, coordinates


def gather(piece: Piece, rendered: torch.Tensor, tensor: torch.Tensor) -> None:
    """`rendered` is the piece's whole source, [frames, 3, height, width]. It has gone through the
    piece's table if the kernels can write that."""
    start, origin, digits = piece.box

    def seen(array: Any, start: int, strides: list[int]) -> Any:
        strides = [it * array.itemsize for it in strides]
        return np.lib.stride_tricks.as_strided(array[start:], [it[0] for it in digits], strides)

    def read(array: Any, strides: Sequence[int]) -> Any:
        units = dict(zip((FRAME, CHANNEL, Y, X), strides, strict=True))
        along = [(step, next((it for it in units if abs(step) >= it), X)) for *_, step in digits]
        first = int(np.dot(coordinates(origin), strides))
        return seen(array, first, [step // unit * units[unit] for step, unit in along])

    values, table = read(as_array(rendered.view(-1)), rendered.stride()), piece.levels.values
    if not piece.levels.table and not (table == BYTES.values).all():  # else it is only cast
        values = as_array(table)[read(np.arange(3), (0, 1, 0, 0)), values]
    seen(as_array(tensor), start, [it[1] for it in digits])[...] = values
