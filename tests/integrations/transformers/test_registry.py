"""Every class in transformers' own registries, so that a new one is covered the day it appears."""

import random
import re

import numpy as np
import pytest
import torch
import transformers

from pyvlpre import accelerate
from pyvlpre.processors import call
from tests.integrations.transformers import expected
from tests.support.helpers import ROOT, noise, noise_image
from tests.support.processors import assert_same_output
from tests.support.registry import FAMILIES, HEADLINE, entries, outcome

TABLE = (ROOT / "docs" / "processors.md").read_text()
SIZES = [(331, 210), (150, 470), (64, 64)]
AS_BYTES = {"do_rescale": False, "do_normalize": False}
SHARED = [
    {"return_tensors": None},
    {"resample": 2},
    {"resample": 0},
    {"image_mean": [0.1, 0.2, 0.3], "image_std": [0.7, 0.8, 0.9]},
    {"rescale_factor": 0.003},
    AS_BYTES,
]


def each(chosen, is_quick=lambda entry: False):
    listed = [it for it in entries() if chosen(it)]
    marked = [pytest.param(it, marks=[pytest.mark.slow] * (not is_quick(it))) for it in listed]
    return pytest.mark.parametrize("entry", marked, ids=[it.name for it in listed])


def is_counted(entry):
    return entry.is_vision_language and entry.is_default


def batch(entry, sizes):
    if entry.is_video:
        return [np.stack([noise(*size, n) for n in range(3 + size[0] % 2)]) for size in sizes]
    return [noise_image(*it) for it in sizes]


def compared(entry, stock, inputs, device=None, **options):
    """The reasons for a fallback; or None if the stock class raises an error, as ours then must."""
    options = {"return_tensors": "pt", **entry.options, **options}
    random.seed(0)  # for Flava's masks
    theirs, _ = outcome(stock, inputs, **options)
    random.seed(0)
    result, reasons = outcome(accelerate(stock, device), inputs, **options)
    if isinstance(theirs, Exception):
        assert type(result) is type(theirs), (options, theirs)
        return None
    assert_same_output(result, theirs, f"{options}: output")
    assert len(reasons) <= 1
    return reasons


def status_of(entry):
    stock, _ = outcome(entry.make)
    if isinstance(stock, Exception):
        return "unbuildable"
    batches = [SIZES[:1], SIZES[1:2], [*SIZES, SIZES[0]], [(1100, 700)]][: 4 - entry.is_video]
    found = [compared(entry, stock, batch(entry, it)) for it in batches]
    if all(it is None for it in found):
        return "uncallable"
    return "partly native" if any(found) else "native"


def expected_status(entry):
    name = entry.name.removesuffix("Pil").removesuffix("Fast")
    if name in expected.UNBUILDABLE:
        return "unbuildable"
    if name in expected.UNCALLABLE:
        return "uncallable"
    if entry.family in FAMILIES:
        return "native"
    is_on_torch = call.is_on_torch(getattr(transformers, entry.name))
    return "native" if is_on_torch and name not in expected.PARTLY_NATIVE else "partly native"


@each(lambda it: True, lambda it: it.name in HEADLINE or it.family in FAMILIES)
def test_no_class_differs_and_each_is_as_native_as_expected(entry):
    """A class that is newer than the manual's table is only compared."""
    status = status_of(entry)
    if re.search(rf"\b{entry.family}(Image|Video)Processor\b", TABLE):
        assert status == expected_status(entry)
    else:
        assert status != "unbuildable"


def main_options(stock):
    """Each of its own switches the other way, and each limit lower."""
    names = getattr(getattr(stock, "valid_kwargs", None), "__annotations__", ())
    for name in sorted(set(names) - {"do_sample_frames", "return_metadata", "do_convert_rgb"}):
        value = getattr(stock, name, None)
        if type(value) is bool:
            yield {name: not value}
        elif type(value) is int and name.startswith("max_") and value > 1:
            yield {name: value // 2}


@each(lambda it: (is_counted(it) or it.family in FAMILIES) and it.name not in expected.UNBUILDABLE)
def test_main_options(entry):
    stock, inputs = entry.make(), batch(entry, SIZES[:1] * 2)
    for options in [*SHARED, *main_options(stock)]:
        compared(entry, stock, inputs, **options)


@each(lambda it: it.is_default and (it.family in FAMILIES or it.name in HEADLINE), lambda it: True)
def test_pixels_that_are_left_as_bytes_are_native(entry):
    reasons = compared(entry, entry.make(), batch(entry, SIZES[:1]), **AS_BYTES)
    assert reasons == [] or entry.family == "Phi4Multimodal"


@each(lambda it: it.name in HEADLINE or it.name.startswith("Glm4vVideo"))
def test_on_each_back_end(entry, device):
    assert compared(entry, entry.make(), batch(entry, SIZES[:1] * 2), device) == []


@each(lambda it: it.name in HEADLINE)
def test_a_call_that_repeats_the_sizes_reads_the_new_pixels(entry):
    stock = entry.make()
    ours = accelerate(stock)
    for seed in range(3):
        images = [noise_image(*SIZES[0], seed)]
        result = ours(images, return_tensors="pt")
        assert_same_output(result, stock(images, return_tensors="pt"))
        for value in result.values():
            if isinstance(value, torch.Tensor):
                value.zero_()
