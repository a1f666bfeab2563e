"""The promise for frames that are resized in floating point."""


def distance(actual, expected):
    """The largest difference in levels, and the share of the values that differ."""
    difference = (actual - expected).abs()
    return difference.max().item(), difference.count_nonzero().item() / difference.numel()


def assert_within_the_bound(actual, expected, context=None):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), context
    most, share = distance(actual, expected)
    assert most <= 1, (context, most)
    assert share <= 1e-4, (context, share)
