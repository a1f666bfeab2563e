import pytest
import torch

from pyvlpre import Preprocessor, encode_tiles
from tests.support.helpers import assert_same, noise

GROUPS = [[(900, 450), (60, 60)], [(50, 50)], [(1300, 440), (440, 900), (70, 70)]]


def feature(tiles):
    return tiles[:, :, 100, :5].clone()


@pytest.mark.parametrize("model", ["internvl2", "phi-4-multimodal", "idefics3"])
@pytest.mark.parametrize(("size", "pad"), [(1, False), (4, False), (5, True), (200, True)])
def test_features_come_back_by_image(model, size, pad):
    def engine(tiles):
        seen.append(len(tiles))
        return buffer[: len(tiles)].copy_(feature(tiles))

    seen, buffer, preprocessor = [], torch.empty(size, 3, 5), Preprocessor(model)
    groups = [[noise(*it) for it in group] for group in GROUPS]
    results = encode_tiles(engine, map(preprocessor.images, groups), size, pad=pad)
    for group, features in zip(groups, list(results), strict=True):
        for image, actual in zip(group, features, strict=True):
            assert_same(actual, feature(preprocessor.images(image).pixel_values.flatten(0, -4)))
    assert set(seen if pad else seen[:-1]) == {size}


def test_batches_are_taken_as_they_are_needed():
    batches = iter([Preprocessor("internvl2").images(noise(900, 450))] * 5)
    next(encode_tiles(feature, batches, 4))
    assert len(list(batches)) == 3


def test_mistakes():
    batch = Preprocessor("internvl2").images(noise(900, 450))
    with pytest.raises(ValueError, match=r"must return a tensor of 2 rows, not \(1, 3"):
        list(encode_tiles(lambda tiles: tiles[:1], batch, 2))
    with pytest.raises(ValueError, match="chunk_size must be at least 1"):
        encode_tiles(feature, batch, 0)
    with pytest.raises(ValueError, match="has patches, not tiles"):
        list(encode_tiles(feature, Preprocessor("qwen2-vl").images(noise(60, 60)), 2))
