"""Comparing an accelerated pipeline with the stock one, under one seed."""

import copy
import random
import warnings

import numpy as np
import torch
from PIL import Image
from torch.utils._pytree import tree_flatten

import pyvlpre
from pyvlpre.runtime import randomness

MEAN, STD = (0.48, 0.45, 0.40), (0.26, 0.25, 0.27)


def seed_all(seed):
    random.seed(seed), np.random.seed(seed), torch.manual_seed(seed)


def assert_alike(actual, expected, context=None):
    """Down to the classes, and to the strides of each axis that has more than one place."""
    (ours, structure), (theirs, their_structure) = tree_flatten(actual), tree_flatten(expected)
    assert structure == their_structure, context
    for a, b in zip(ours, theirs, strict=True):
        is_emulated = getattr(a, "is_cuda", False) and type(a).__name__ == "Tensor"
        assert type(a) is type(b) or (is_emulated and type(b) is torch.Tensor), context
        if isinstance(b, torch.Tensor):
            assert (a.shape, a.dtype) == (b.shape, b.dtype), context
            assert torch.equal(a.cpu(), b), context
            strides = zip(b.shape, a.stride(), b.stride(), strict=True)
            assert all(n == 1 or x == y for n, x, y in strides), context
            assert vars(a) == vars(b), context
        elif isinstance(b, Image.Image):
            assert (a.mode, a.size, a.info) == (b.mode, b.size, b.info), context
            assert a.tobytes() == b.tobytes(), context
        else:
            assert np.array_equal(a, b), context


def copy_of(value):
    """A view stays one."""
    if type(value) is torch.Tensor:
        return copy.deepcopy(value)
    return value.copy() if isinstance(value, Image.Image) else copy.deepcopy(value)


def _outcome(transform, inputs, seed):
    seed_all(seed)
    try:
        return transform(*inputs), randomness.state()
    except pyvlpre.FallbackWarning:
        raise
    except Exception as error:
        return "torch's own" if "INTERNAL ASSERT" in str(error) else repr(
            type(error)
        ), randomness.state()


def check(stock, *inputs, seed=0, native=True, may_fail=False, **options):
    """The results, the generators and the inputs must all end up alike. A pipeline's first call is
    always traced. Returns the reason for a fallback, if there was one."""
    ours, theirs = [copy_of(it) for it in inputs], [copy_of(it) for it in inputs]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        expected, state = _outcome(stock, theirs, seed)
        fast = pyvlpre.accelerate(stock, strict=native, **options)
        result, our_state = _outcome(fast, ours, seed)
    assert may_fail or not isinstance(expected, str), expected
    if isinstance(expected, str) and expected == "torch's own":  # as in resizing a single pixel
        return expected
    assert_alike(result, expected, (stock, seed, inputs))
    assert_alike(ours, theirs, "the inputs")
    assert our_state == state
    return next((str(it.message) for it in caught if it.category is pyvlpre.FallbackWarning), None)
