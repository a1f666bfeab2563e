"""`pyvlpre serve`."""

import os
import sys

import click

from pyvlpre.integrations.lmdeploy import install


@click.command(context_settings={"ignore_unknown_options": True})
@click.option("--media-device", default="cpu", show_default=True, help="Where to compute pixels.")
@click.option(
    "--cache-mb",
    type=click.IntRange(min=0),
    default=1024,
    show_default=True,
    help="Memory for recent results.",
)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="MODEL [LMDEPLOY OPTIONS]")
def serve(media_device: str, cache_mb: int, arguments: tuple[str, ...]) -> None:
    """Run `lmdeploy serve api_server` with pyvlpre installed in it."""
    try:
        install(media_device, cache_mb << 20)  # to fail here, in one line
    except (ImportError, RuntimeError, ValueError) as error:
        raise click.ClickException(str(error)) from error
    os.environ.update(PYVLPRE_SERVE_DEVICE=media_device, PYVLPRE_SERVE_CACHE_MB=str(cache_mb))
    launcher = [sys.executable, "-m", "pyvlpre.cli.launcher"]
    os.execv(sys.executable, [*launcher, "serve", "api_server", *arguments])
