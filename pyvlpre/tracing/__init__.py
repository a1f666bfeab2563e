"""Somebody else's torch code, to a plan. It knows torch's operations, and no model.

The code runs on lazy tensors, which have a shape and strides but no values. Their memory is a list
of pieces, each a constant or a window of a resampled picture. An operation that is known rearranges
the pieces. Any other first has them computed, so a result never depends on what is understood.
"""

from pyvlpre.tracing import arithmetic, gathering, movement

__all__ = ["arithmetic", "gathering", "movement"]  # importing them lists their operations
