from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

def header(start: bytes, /) -> tuple[tuple[int, int], int, bool] | None: ...
def decode(
    file: bytes, target: NDArray[Any] | memoryview, divisor: int, threads: int, /, *stops: bytearray
) -> bool: ...
def bare_sizes(
    paths: list[bytes], length: int, threads: int, /
) -> list[tuple[int, int] | None]: ...
def decode_all(
    files: list[tuple[bool, bytes, int, tuple[int, int]]],
    target: NDArray[Any],
    /,
    *stops: bytearray,
) -> list[int]: ...
def decode_planes(
    files: list[tuple[bool, bytes, int, tuple[int, int]]],
    allocate: Callable[[int], NDArray[Any]],
    threads: int,
    /,
    *stops: bytearray,
) -> list[tuple[int, int, list[tuple[int, int]], tuple[bool, bool]] | None]: ...
