"""Only `Unsupported` means a fallback. Bad arguments get torch's error, and our bugs show."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from pyvlpre.backends.cpu import CpuBackend
from pyvlpre.media.image.pictures import open_images
from pyvlpre.pipeline.recording import Recording
from pyvlpre.pipeline.runner import Runner
from pyvlpre.tracing import movement
from pyvlpre.tracing.lazy import Trace
from tests.support.helpers import assert_same, noise

CLIP = torch.from_numpy(noise(12, 8)).permute(2, 0, 1)[None].contiguous()
NAMES = {"np": np, "torch": torch, "functional": functional, "TWO": torch.tensor(2)}

GOOD = [
    "torch.flip(input=x, dims=[1])",
    "x.flip(())",
    "x.flip(TWO)",
    "x[0, 0, 0, 0].flip(0)",
    "x.flip(dims=(np.int64(2),))",
    "x.repeat(repeats=(1, 2, 1, 1))",
    "x.repeat(1, TWO, 1, np.int64(2))",
    "x.repeat(0, 1, 1, 1)",
    "torch.cat([torch.tensor([]), x], 1)",
    "torch.cat([x, torch.tensor([], dtype=torch.uint8)], 2)",
    "torch.cat(tensors=(x, x), dim=TWO)",
    "torch.cat([x[:0], x])",
    "torch.stack([x[0, 0, 0, 0]] * 2)",
    "torch.stack([x, x.float()], dim=np.int64(-1))",
    "torch.as_tensor(x, dtype=torch.float32, device='cpu')",
    "torch.as_tensor(data=x)",
    "x.to('cpu', torch.float32, False, True)",
    "x.to(x.float())",
    "x.to(tensor=TWO)",
    "x.type_as(other=TWO)",
    "x.to(torch.complex64)",
    "x.to(torch.bool)",
    "x.float(memory_format=torch.channels_last)",
    "x * 1j",
    "x.float() - np.float32(3)",
    "x.float() * np.ones((8, 12), np.float32)",
    "torch.add(input=x, other=3)",
    "torch.sub(5, x)",
    "x.div(2, rounding_mode='floor')",
    "x.clamp(min=None, max=TWO)",
    "x.clamp(TWO, TWO + 9)",
    "x.mul(True)",
    "(x.float() + 1) / 0",
    "x.tensor_split(torch.tensor([1, 3]), dim=2)[1]",
    "x.narrow(2, TWO, 3)",
    "torch.reshape(input=x, shape=(-1,))",
    "x.view(torch.int8)",
    "x.view(size=(3, -1))",
    "x.as_strided((2, 2), (1, 3), 5)",
    "x[..., TWO:]",
    "x[:, [0, 2]]",
    "x[True]",
    "x[..., :0].contiguous()",
    "x[0, 0, 0, x[0, 0, 0, 0].long() % 5 :]",
    "x.expand(size=(2, 3, 8, 12))",
    "functional.interpolate(x, (TWO, np.int64(5)))",
    "functional.interpolate(x, size=np.int64(5), mode='bilinear')",
    "functional.interpolate(x, scale_factor=2)",
    "functional.interpolate(x[0], 5)",
    "functional.interpolate(x.float(), (4, 6), mode='bicubic') + 1",
    "functional.pad(x, (TWO, 1), value=3)",
    "functional.pad(x, ())",
    "functional.pad(x, (-1, 2))",
    "functional.pad(x.float(), (1, 1), value=float('nan')).nan_to_num()",
    "functional.pad(x[..., :0], (1, 1))",
    "functional.unfold(x.float(), (2, 3), dilation=(1, 1))",
    "functional.unfold(x.float(), 2, stride=[2, 2])",
    "torch.nn.utils.rnn.pad_sequence([x[0], x[0, :2]])",
    "torch.zeros(size=(3, 40, TWO * 40))",
    "torch.full(size=(3, 4, 5), fill_value=TWO)",
    "torch.full((3, 4, 5), 1j)",
    "torch.ones(np.int64(3), 4, 5)",
    "torch.zeros(3, 0, 5)",
    "torch.zeros((3, 4, 5), layout=torch.sparse_coo).to_dense()",
    "x.new_full((3, 4, 5), fill_value=7)",
    "x.new_zeros(())",
    "torch.zeros_like(input=x, dtype=torch.int16)",
    "torch.full_like(TWO, x[0, 0, 0, 0])",
    "x[: x[0, 0, 0, 1]]",
    "torch.full_like(x, x[0, 0, 0, 1])",
    "functional.pad(x, (1, 1), value=x[0, 0, 0, 1])",
    "functional.pad(torch.ones(2, 2), (1, x[0, 0, 0, 1]))",
    "torch.clamp_(input=x, min=2)",
    "functional.unfold(x.float(), 2, padding=torch.tensor([0, 0]))",
    "functional.unfold(x.float(), 2, dilation=np.array([1, 1]))",
    "(x * torch.tensor(2.0).to_sparse()).to_dense()",
    "torch.empty(3, 8, 12, dtype=torch.quint8).int_repr() * 0",
    "x.to(torch.uint16)",
    "x.to(torch.float8_e4m3fn).float()",
    "torch.zeros(3, 4, 5, dtype=torch.float8_e4m3fn).float()",
    "torch.cat([torch.full((3, 4, 5), 0.0), torch.full((3, 4, 5), -0.0)]).signbit()",
    "x.clone().copy_(other=x.flip(1))",
    "x.clone().fill_(value=TWO)",
    "x.clone().fill_(x[0, 0, 0, 0])",
]
BAD = [
    "x.flip(7)",
    "x.flip(1, 1)",
    "x.repeat(2)",
    "x.repeat(-1, 1, 1, 1)",
    "torch.cat([x, x[..., 1:]])",
    "torch.cat([x, x], 9)",
    "torch.stack([x, x[0]])",
    "x.view(7)",
    "x[5]",
    "x.div_(2)",
    "x.clone().copy_(x[..., 1:])",
    "x.clone().fill_(300)",
    "functional.interpolate(x, (0, 3))",
    "functional.interpolate(x, (2.5, 3))",
    "functional.interpolate(x, 3, mode='cubic')",
    "functional.pad(x, (1,))",
    "functional.pad(x, (1,) * 10)",
    "functional.unfold(x.float(), 99)",
    "torch.zeros(3, -4, 5)",
]


def outcome(code, x):
    try:
        return eval(code, dict(NAMES), {"x": x})
    except Exception as error:
        return type(error)


def traced(code, is_exposed=False):
    recording = Recording(Runner(CpuBackend()))
    root = recording.add(open_images(CLIP, "CHW"))
    with Trace(recording.midway) as trace:
        trace.is_exposed = is_exposed
        result = outcome(code, trace.input(root, CLIP.to("meta"), "TCHW"))
    trace.realise(trace.pending())
    return result.unwrapped() if hasattr(result, "unwrapped") else result


@pytest.mark.parametrize("is_exposed", [False, True])
@pytest.mark.parametrize("code", GOOD)
def test_unusual_arguments_give_torchs_result(code, is_exposed):
    assert_same(traced(code, is_exposed), eval(code, dict(NAMES), {"x": CLIP.clone()}))


@pytest.mark.parametrize("code", BAD)
def test_bad_arguments_give_torchs_error(code):
    expected = outcome(code, CLIP.clone())
    assert expected in (RuntimeError, IndexError, TypeError, ValueError, NotImplementedError)
    assert traced(code) is expected


@pytest.mark.parametrize("kind", [RuntimeError, IndexError, TypeError, KeyError])
def test_a_fault_in_a_handler_is_no_fallback(kind, monkeypatch):
    def broken(*_):
        raise kind

    monkeypatch.setattr(movement, "moved", broken)
    assert traced("x.flip(1)") is kind
