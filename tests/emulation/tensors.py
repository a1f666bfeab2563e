"""Tensors that say they are on a GPU, and whose memory is overwritten as soon as CUDA could.

They lie in the host's memory, but give another address for it; see Note [Address spaces]. An upload
waits in its stream. Any other operation that reads or writes values first runs its stream.
"""

import ctypes
import functools
import weakref
from types import SimpleNamespace

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from tests.emulation import streams

DEVICE = torch.device("cuda", 0)
_OFFSET = 1 << 56
_VIEWS = (
    "__get__ __len__ as_strided dim is_contiguous numel permute size stride swapaxes unbind view"
)
_plain, _to = torch._C.DisableTorchFunctionSubclass, torch.Tensor.to
_blocks = {}


class _Block:
    """An allocation. Without a `home` stream it is not torch's, and `record_stream` is in vain."""

    def __init__(self, size, home):
        self.memory, self.home, self.users = np.full(max(size, 1), 0xCD, np.uint8), home, set()
        _blocks[self.memory.ctypes.data] = self

    def tensor(self, like):
        owner = self.memory[:]
        weakref.finalize(owner, self._free).atexit = False
        flat = torch.from_numpy(owner)[: like.untyped_storage().nbytes()].view(like.dtype)
        return flat.as_strided(like.shape, like.stride(), like.storage_offset()).as_subclass(Tensor)

    def _free(self):
        del _blocks[self.memory.ctypes.data]
        overwrite = functools.partial(self.memory.fill, 0xEF)
        with streams.lock:
            busy = {it for it in list(streams.by_handle.values()) if not it.query()}
            for stream in busy:  # a kernel that comes too late must find rubbish, and not crash
                stream.enqueue(lambda: self.memory)
            if self.home and self.users & busy:
                return
            self.home.enqueue(overwrite) if self.home in busy else overwrite()


def _block_of(tensor):
    with _plain():
        return _blocks.get(torch.Tensor.untyped_storage(tensor).data_ptr())


def _bytes_of(tensor):
    return torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).numpy()


def upload(host, *, late=False, foreign=False):
    """With `late`, the values arrive when the current stream gets that far."""
    host = host.detach().clone()
    values = _bytes_of(host)
    block = _Block(len(values), None if foreign else streams.current())
    write = functools.partial(np.copyto, block.memory[: len(values)], values)
    streams.current().enqueue(write) if late else write()
    tensor = block.tensor(host)
    if graph := streams.current().graph:
        graph.pool.append(tensor)
    return tensor


def to(tensor, *arguments, copy=False, **options):
    device, dtype, non_blocking, _ = torch._C._nn._parse_to(*arguments, **options)
    if not isinstance(tensor, Tensor):
        if device is None or device.type != "cuda":
            return _to(tensor, *arguments, copy=copy, **options)
        streams.current().refuse_in_a_graph("an upload")
        streams.traffic["uploaded"] += tensor.nbytes * non_blocking
        return upload(_to(tensor, dtype or tensor.dtype), late=non_blocking)
    if device is not None and device.type == "cpu":
        return _to(tensor.cpu(), dtype or tensor.dtype)
    return tensor.type(dtype) if dtype else tensor.clone() if copy else tensor


def _at_address(shape, strides, typestr, data, version):
    """Bytes of the host, which stand for a decoder's on the GPU."""
    assert (typestr, version, data[1]) == ("|u1", 2, False), "torch refuses read-only memory"
    length = 1 + sum((count - 1) * it for count, it in zip(shape, strides, strict=True))
    memory = (ctypes.c_uint8 * length).from_address(data[0])
    return torch.from_numpy(np.ndarray(shape, np.uint8, memory, strides=strides))


def factory(make):
    """Lets one of torch's functions take a CUDA device, and pin memory."""

    def made(*arguments, device=None, pin_memory=False, **options):
        if device is None or torch.device(device).type != "cuda":
            return make(*arguments, device=device, **options)
        own = getattr(arguments[0], "__dict__", {}) if arguments else {}
        if described := own.get("__cuda_array_interface__"):
            return upload(_at_address(**described), late=True, foreign=True)
        result = make(*arguments, **options)
        return result if isinstance(result, Tensor) else upload(result)

    return made


class Tensor(torch.Tensor):
    device, is_cuda, is_cpu = DEVICE, True, False

    @classmethod
    def __torch_function__(cls, function, types, arguments=(), options=None):
        name, given = function.__name__, tree_leaves((arguments, options))
        tensors = [it for it in given if isinstance(it, torch.Tensor)]
        is_view = name in _VIEWS.split() or (name, len(tensors)) == ("__getitem__", 1)
        if not (is_view or streams.current().graph):
            streams.current().synchronize()
        if name not in ("copy_", "__getitem__") and any(
            not isinstance(it, cls) and it.ndim for it in tensors
        ):
            raise RuntimeError(f"{name} got tensors on both cuda:0 and the CPU")

        def on_device(result):
            if any(result is it for it in tensors):
                return result
            return result.as_subclass(cls) if _block_of(result) else upload(result)

        with _plain():
            return tree_map_only(torch.Tensor, on_device, function(*arguments, **options or {}))

    def __iter__(self):
        return iter(self.unbind())

    def data_ptr(self):
        with _plain():
            return super().data_ptr() + _OFFSET

    def get_device(self):
        return 0

    def untyped_storage(self):
        return SimpleNamespace(resizable=lambda: _block_of(self).home is not None)

    def record_stream(self, stream):
        _block_of(self).users.add(stream)

    def cpu(self):
        streams.current().synchronize()
        with _plain():
            return self.clone()

    def numpy(self):
        raise TypeError("can't convert cuda:0 device type tensor to numpy")

    def __array__(self, *arguments, **options):
        return self.numpy()


class _LikeType(type):
    def __call__(cls, value, *others):
        return torch.Tensor if type(value) is Tensor else type(value, *others)

    def __instancecheck__(cls, value):
        return isinstance(value, type)


class Type(metaclass=_LikeType):
    """Stands for `type` in pyvlpre's modules, since a real GPU's tensors are of no subclass."""
