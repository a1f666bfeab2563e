"""The command line, and what it stores."""

import sys

from click.testing import CliRunner

from pyvlpre.cli import main

COMMAND = [sys.executable, "-m", "pyvlpre"]


def invoke(*arguments, status=0, **options):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **options)
    assert result.exit_code == status, result.output
    return result
