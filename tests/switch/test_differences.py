import dataclasses

import numpy as np
import pytest
import torch
from PIL import Image

from pyvlpre.switch.differences import difference


@dataclasses.dataclass
class About:
    fps: float


def noted(value):
    (image := Image.new("L", (2, 2))).info["note"] = value
    return image


@pytest.mark.parametrize(
    ("ours", "theirs", "told"),
    [
        (torch.tensor([1.0, np.nan]), torch.tensor([2.0, np.nan]), "1 of 2 values differ"),
        (torch.tensor([np.nan]), torch.tensor([0.0]), "1 of 1 values differ"),
        (torch.ones(2), torch.ones(2).half(), "dtype torch.float32, not torch.float16"),
        (np.ones(2), np.ones(3), "shape"),
        ({"a": [1, About(2.0)]}, {"a": [1, About(2.5)]}, "the result['a'][1].fps is 2.0, not 2.5"),
        ([1], (1,), "class list, not tuple"),
        ([1], [1, 2], "parts"),
        (noted(1), noted(2), "the result.info['note']"),
        (Image.new("L", (2, 2)), Image.new("L", (2, 2), 1), "4 of 4 values"),
    ],
)
def test_each_kind(ours, theirs, told):
    assert told in difference(ours, theirs)
    assert difference(ours, ours) is None
