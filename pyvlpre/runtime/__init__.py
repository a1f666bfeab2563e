"""Threads, workers, cancellation, prefetching and limits. Nothing here knows of pictures."""

import logging

logger = logging.getLogger("pyvlpre")
