"""The most detail that fits a number of tokens."""

import bisect
import contextlib
from collections.abc import Callable

from pyvlpre.families.base import Family, UnfitSize
from pyvlpre.plan import BatchPlan

_FEW = 64


class BudgetError(ValueError):
    def __init__(self, max_tokens: int, least: int, advice: str = "") -> None:
        super().__init__(
            f"max_tokens={max_tokens} is too few: the least that fits is {least}{advice}"
        )
        self.least = least


def largest_fitting(
    most: int, plan: Callable[[int], BatchPlan], max_tokens: int
) -> tuple[int, BatchPlan]:
    """Of the settings 1 to `most`, the one with the most tokens that fit, and its plan."""
    if (whole := plan(most)).num_tokens <= max_tokens:
        return most, whole
    settings = range(1, most)
    if most > _FEW:  # the tokens grow with the setting, apart from small steps back
        edge = bisect.bisect(settings, max_tokens, key=lambda it: plan(it).num_tokens)
        settings = range(max(1, edge - 2), min(edge + 3, most))
    plans = {most: whole}
    for setting in settings:
        with contextlib.suppress(UnfitSize):  # a strip may not survive the smallest settings
            plans[setting] = plan(setting)
    if fitting := [it for it in plans.items() if it[1].num_tokens <= max_tokens]:
        return max(fitting, key=lambda it: (it[1].num_tokens, it[0]))
    raise BudgetError(max_tokens, min(it.num_tokens for it in plans.values()))


def within(
    family: Family, plan: Callable[[Family], BatchPlan], max_tokens: int | None
) -> tuple[Family, BatchPlan]:
    """The family with the most detail that fits, and its plan."""
    if max_tokens is None:
        return family, plan(family)
    detail, best = largest_fitting(
        family.detail, lambda it: plan(family.with_detail(it)), max_tokens
    )
    return family.with_detail(detail), best
