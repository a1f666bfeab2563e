import io
import itertools
import pickle

import pytest
import torch
from PIL import Image
from torchvision import transforms as v1
from torchvision.transforms import v2

import pyvlpre
from pyvlpre.runtime import randomness
from pyvlpre.switch import calls, verifying
from pyvlpre.switch.libraries import torchvision as patches
from tests.support.helpers import noise_image
from tests.support.transforms import MEAN, STD, assert_alike, seed_all
from tests.switch.test_pillow import damaged

IMAGE = noise_image(320, 240)
TAIL = v1.ToTensor(), v1.Normalize(MEAN, STD)


class Twice(v1.Compose):
    def __call__(self, image):
        return super().__call__(image), super().__call__(image)


@pytest.fixture
def reasons(switched_on):
    def compare(call, *inputs):
        def run():
            seed_all(0)
            return call(*inputs), randomness.state()

        patches._races.cache_clear()
        expected, state = run()
        with switched_on() as counts:
            actual, our_state = run()
        assert_alike(actual, expected)
        assert our_state == state
        return counts.reasons("Compose")

    return compare


def test_pipelines_are_native_and_keep_their_class(reasons):
    first = v1.Compose([v1.RandomResizedCrop(64), v1.RandomHorizontalFlip(), *TAIL])
    second = v2.Compose([v2.ToImage(), v2.Resize(99), v2.ToDtype(torch.float32, scale=True)])
    assert reasons(first, IMAGE) == reasons(second, IMAGE) == [""]
    assert reasons(v1.Compose([v1.Compose([v1.Resize(200)]), first]), IMAGE) == [""]
    assert reasons(lambda it: pickle.loads(pickle.dumps(second))(it), IMAGE) == [""]


def test_what_is_left_to_torchvision(reasons):
    steps = [v1.Resize(50), *TAIL]
    assert reasons(v1.Compose(steps), noise_image(32, 32)) == ["its pictures are small"]
    assert "subclass" in reasons(Twice(steps), IMAGE)[0]
    assert "ColorJitter" in reasons(v1.Compose([v1.ColorJitter(0.4), *steps]), IMAGE)[0]
    assert (
        "gradients"
        in reasons(v2.Compose([v2.Resize(9)]), torch.ones(3, 200, 200).requires_grad_())[0]
    )

    seen, watched = [], v2.Compose([v2.Resize(50)])
    watched.register_forward_hook(lambda *_: seen.append(1))
    assert "watching" in reasons(watched, IMAGE)[0]
    assert len(seen) == 2


def test_a_step_that_fails_runs_once(switched_on):
    seen = []

    def fail(image):
        seen.append(type(image))
        raise KeyError("mine")

    with switched_on(), pytest.raises(KeyError, match="mine"):
        v1.Compose([v1.Resize(200), fail])(IMAGE)
    assert seen == [type(IMAGE)]


def test_beside_accelerate_and_the_compiler(reasons):
    pipeline = v1.Compose([v1.Resize(200), v1.Compose([v1.CenterCrop(150)]), *TAIL])
    assert "" not in reasons(pyvlpre.accelerate(pipeline, strict=True), IMAGE)
    compiled = torch.compile(v1.Compose([v1.Normalize(MEAN, STD)]).__call__, backend="eager")
    assert not reasons(compiled, torch.ones(3, 200, 200))


def test_verifying_changes_nothing_and_raises_no_false_alarm(switched_on, monkeypatch):
    monkeypatch.setattr(calls, "VERIFIES", True)
    monkeypatch.setattr(verifying, "_stop", pytest.fail)
    pipeline = v1.Compose([v1.Resize(200), v1.ToTensor()])
    numbers = itertools.count()
    with switched_on() as counts:
        with pytest.raises(OSError, match="broken data stream"):
            pipeline(Image.open(io.BytesIO(damaged())))
        v1.Compose([pipeline, lambda it: it + next(numbers)])(IMAGE)
    assert "not compared" in counts.reasons("Compose")[-1]
