import contextlib
import warnings

import pytest

import pyvlpre
from pyvlpre.switch import calls


class Counts(list):
    """Stands in for the report. It holds (kind, reason) for each call."""

    def add(self, kind, reason, seconds):
        self.append((kind, reason))

    def reasons(self, kind):
        """An empty one stands for a native call."""
        return [reason for it, reason in self if kind in it]


@pytest.fixture
def switched_on(monkeypatch):
    """A context, in which no warning of pyvlpre's may be shown."""

    @contextlib.contextmanager
    def context():
        monkeypatch.setattr(calls, "_tally", counts := Counts())
        pyvlpre.install()
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error", pyvlpre.FallbackWarning)
                yield counts
        finally:
            pyvlpre.uninstall()

    return context
