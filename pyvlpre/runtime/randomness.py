"""The generators from which traced code may draw: Python's, numpy's and torch's."""

import random
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch


@dataclass
class State:
    of_python: Any
    of_torch: bytes
    of_numpy: Any  # with bytes for its arrays, so that it can be compared
    for_numpy: Any = field(compare=False)


def _comparable(value: Any) -> Any:
    if isinstance(value, dict):
        return [_comparable(it) for it in value.values()]
    return value.tobytes() if isinstance(value, np.ndarray) else value


def state() -> State:
    of_torch, of_numpy = torch.get_rng_state().numpy().tobytes(), np.random.get_state(legacy=False)
    return State(random.getstate(), of_torch, _comparable(of_numpy), of_numpy)


def rewind(earlier: State) -> None:
    """So that a call which is made again draws the numbers that it would have drawn."""
    if state() != earlier:
        random.setstate(earlier.of_python)
        np.random.set_state(earlier.for_numpy)
        torch.set_rng_state(torch.frombuffer(bytearray(earlier.of_torch), dtype=torch.uint8))
