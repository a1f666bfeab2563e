"""Pointwise arithmetic is not restated. The operations themselves run on every level."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import torch

from pyvlpre.errors import Unsupported
from pyvlpre.plan.refusals import refusals
from pyvlpre.plan.tables import LEVELS, Table
from pyvlpre.runtime.caches import Recent

Formula = tuple[float, Any, Any]  # a guess at a table's range, mean and spread

# Those that a lazy tensor may have. numpy lacks most of the others, and torch their arithmetic.
TYPES = {torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.bool, torch.uint8}
TYPES |= {torch.int8, torch.int16, torch.int32, torch.int64}

# One bound for all levels: random operands would grow a tree of results without end.
_results: "Recent[Levels]" = Recent(1024)


class Levels:
    """What each of the 256 levels of each of a source's three channels has become."""

    def __init__(self, values: torch.Tensor, formula: Formula = (1, None, None)) -> None:
        self.values, self.dtype, self.formula = values, values.dtype, formula

    def after(
        self,
        key: Hashable,
        apply: Callable[[torch.Tensor], torch.Tensor],
        guess: Callable[[Formula], Formula] = lambda it: it,
    ) -> "Levels":
        """`key` must determine what `apply` does."""
        if (result := _results.get((self, key))) is None:
            with refusals():
                values = apply(self.values.clone())
            if values.dtype not in TYPES:
                raise Unsupported(f"it gives {values.dtype}")
            if self.values.is_floating_point() and not values.is_floating_point():
                error = (self.values.double() - values.double()).abs().max()
                if values.dtype != torch.bool and not error < 1:  # torch leaves that undefined
                    raise Unsupported("it might overflow an integer")
            result = _results.put((self, key), Levels(values, guess(self.formula)))
        return result

    @functools.cached_property
    def value(self) -> Any:
        """Of a constant."""
        return self.values[0, 0].item()

    @functools.cached_property
    def are_bytes(self) -> bool:
        return self.values.dtype == torch.uint8 and torch.equal(self.values, BYTES.values)

    @functools.cached_property
    def table(self) -> Table | None:
        """None unless the kernels can write it."""
        if self.values.dtype not in (torch.float32, torch.float16, torch.bfloat16):
            return LEVELS if self.are_bytes else None
        if not self.values.isfinite().all():
            return None
        range, mean, spread = self.formula
        data = self.values.float().numpy().tobytes()
        return Table(data, range, mean or (0, 0, 0), spread or (1, 1, 1))

    @functools.cached_property
    def largest(self) -> float:
        return float(self.values.abs().max())

    def level_of(self, value: Any, channel: int) -> int | None:
        row = self._rows[channel]
        return row.index(value) if value in row else None

    @functools.cached_property
    def _rows(self) -> list[list[Any]]:
        return self.values.tolist()


BYTES = Levels(torch.arange(256, dtype=torch.uint8, device="cpu").repeat(3, 1))


def guessed(name: str, operand: Any, formula: Formula) -> Formula:
    """The formula after an operation of that name."""
    range, mean, spread = formula
    if name not in ("sub", "div", "mul"):
        return formula
    with refusals():
        given = torch.as_tensor(operand, dtype=torch.float64, device="cpu")
        numbers = given.flatten().expand(3).tolist()
    if name == "sub":
        return range, tuple(numbers), spread
    if not all(1e-9 < abs(it) < 1e9 for it in numbers):
        return formula
    divisors = tuple(numbers if name == "div" else [1 / it for it in numbers])
    return (range, mean, divisors) if mean else (range * divisors[0], mean, spread)


@functools.lru_cache(maxsize=64)
def combined(*channels: Levels) -> Levels:
    """With one channel of each."""
    values = torch.stack([it.values[c] for c, it in enumerate(channels)])
    means = tuple((it.formula[1] or (0, 0, 0))[c] for c, it in enumerate(channels))
    spreads = tuple((it.formula[2] or (1, 1, 1))[c] for c, it in enumerate(channels))
    return Levels(values, (channels[0].formula[0], means, spreads))


def constant(value: Any, dtype: torch.dtype) -> Levels:
    return _constant(value, dtype, repr(value))  # since 0.0 equals -0.0


@functools.lru_cache(maxsize=256, typed=True)
def _constant(value: Any, dtype: torch.dtype, _: str) -> Levels:
    with refusals():
        return Levels(torch.empty((3, 256), dtype=dtype, device="cpu").fill_(value))
