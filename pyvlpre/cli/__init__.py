"""The `pyvlpre` command."""

from typing import Any

import click

import pyvlpre
from pyvlpre.cli import bench, doctor, plan, preview, run, serve


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except BrokenPipeError:
            raise
        except (ValueError, OSError, ImportError, MemoryError) as error:
            raise click.ClickException(str(error) or "out of memory") from error
        except KeyboardInterrupt:
            context.exit(130)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(pyvlpre.__version__)
def main() -> None:
    """Exact, fast image and video preprocessing for vision-language models."""


for _command in (plan.plan, preview.preview, run.run, bench.bench, doctor.doctor, serve.serve):
    main.add_command(_command)
