import torch

from pyvlpre.serving.cache import Cache
from pyvlpre.serving.media import Finished


def pieces(*sizes):
    return [Finished(torch.empty(it, dtype=torch.uint8), 1, (1, 1), {}, b"") for it in sizes]


def test_the_least_recently_used_make_room():
    cache, first = Cache(10), pieces(1, 3)
    cache.put(b"a", first)
    cache.put(b"b", pieces(4))
    assert cache.get(b"a") is first
    cache.put(b"c", pieces(4))
    assert [cache.get(it) is not None for it in (b"a", b"b", b"c")] == [True, False, True]


def test_what_could_never_fit_drops_nothing():
    cache = Cache(10)
    cache.put(b"a", pieces(10))
    cache.put(b"b", pieces(11))
    assert [cache.get(it) is not None for it in (b"a", b"b")] == [True, False]
