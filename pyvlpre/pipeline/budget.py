"""The most detail that fits a number of tokens."""

import bisect
import contextlib
from collections.abc import Callable

from pyvlpre.errors import UnfitSize
from pyvlpre.plan.counts import Counts

_FEW = 64


class BudgetError(ValueError):
    def __init__(self, max_tokens: int, least: int, advice: str = "") -> None:
        super().__init__(max_tokens, least, advice)

    def __str__(self) -> str:
        return "max_tokens={} is too few: the least that fits is {}{}".format(*self.args)


def largest_fitting(most: int, count: Callable[[int], Counts], max_tokens: int) -> int:
    """Of the settings 1 to `most`, the one with the most tokens that fit."""

    def tokens(setting: int) -> int:
        return sum(count(setting).tokens)

    costs = {most: tokens(most)}
    settings = range(1, most if costs[most] > max_tokens else 1)
    if len(settings) >= _FEW:  # the tokens grow with the setting, apart from small steps back
        edge = bisect.bisect(settings, max_tokens, key=tokens)
        settings = range(max(1, edge - 2), min(edge + 3, most))
    for setting in settings:
        with contextlib.suppress(UnfitSize):  # a strip may not survive the smallest settings
            costs[setting] = tokens(setting)
    if fitting := [(cost, it) for it, cost in costs.items() if cost <= max_tokens]:
        return max(fitting)[1]
    raise BudgetError(max_tokens, min(costs.values()))
