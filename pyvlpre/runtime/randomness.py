"""The generators from which traced code may draw: Python's, numpy's and torch's."""

import pickle
import random

import numpy as np
import torch


def state() -> bytes:
    of_torch = torch.get_rng_state().numpy().tobytes()
    return pickle.dumps((random.getstate(), np.random.get_state(legacy=False), of_torch))


def rewind(earlier: bytes) -> None:
    """So that a call which is made again draws the numbers that it would have drawn."""
    if state() != earlier:
        of_python, of_numpy, of_torch = pickle.loads(earlier)
        random.setstate(of_python)
        np.random.set_state(of_numpy)
        torch.set_rng_state(torch.frombuffer(bytearray(of_torch), dtype=torch.uint8))
