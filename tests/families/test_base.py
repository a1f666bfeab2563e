import pytest
import torch

from pyvlpre.plan.clips import Clip


@pytest.mark.slow
def test_frames_are_spread_as_torchs_arange_spreads_them():
    for length in [*range(1, 130), 1799, 1800, 54_001, 216_000, 2_592_001]:
        for count in [*range(1, 70), 96, 255, 768]:
            for centred in (False, True):
                gap = length / count
                steps = torch.arange(gap / 2 * centred, length + gap, gap)[:count].int()
                expected = steps.clamp(max=length - 1).tolist()
                assert Clip(0, length - 1, 25).evenly(count, centred) == expected, (length, count)
