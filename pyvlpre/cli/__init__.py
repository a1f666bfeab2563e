"""The `pyvlpre` command."""

import click

import pyvlpre
from pyvlpre.cli.serve import serve


@click.group()
@click.version_option(pyvlpre.__version__)
def main() -> None:
    """Exact, fast image and video preprocessing for vision-language models."""


main.add_command(serve)
