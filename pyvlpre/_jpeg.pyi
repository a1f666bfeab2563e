from typing import Any

from numpy.typing import NDArray

def header(start: bytes, /) -> tuple[tuple[int, int], int, bool] | None: ...
def decode(
    file: bytes, target: NDArray[Any] | memoryview, divisor: int, threads: int, /, *stops: bytearray
) -> bool: ...
