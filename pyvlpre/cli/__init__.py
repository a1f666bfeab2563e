"""The `pyvlpre` command."""

from typing import Any

import click

import pyvlpre
from pyvlpre.cli.execute import execute
from pyvlpre.cli.importing import imported


class _Commands(click.Group):
    def list_commands(self, context: click.Context) -> list[str]:
        return sorted({*self.commands, *(it.name for it in imported("commands").COMMANDS)})

    def get_command(self, context: click.Context, name: str) -> click.Command | None:
        for command in imported("commands").COMMANDS if name not in self.commands else ():
            self.commands.setdefault(command.name, command)
        return super().get_command(context, name)

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except BrokenPipeError:
            raise
        except (ValueError, OSError, ImportError, MemoryError) as error:
            raise click.ClickException(str(error) or "out of memory") from error
        except KeyboardInterrupt:
            context.exit(130)


@click.group(
    cls=_Commands, commands=[execute], context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(pyvlpre.__version__)
def main() -> None:
    """Exact, fast image and video preprocessing for vision-language models."""
