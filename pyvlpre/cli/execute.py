"""`pyvlpre exec`. It imports little, since every command that it runs waits for it."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import click

from pyvlpre import switch
from pyvlpre.switch import folder

_PASSED_ON = {"SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGALRM"}
_SECONDS_BETWEEN_LOOKS = 0.2
_SECONDS_FOR_A_GROUP = 0.05  # in which a signal to all of it has reached each process
_SECONDS_TO_END = 10
_MOST_REASONS = 8  # for each kind


@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.option("--report", is_flag=True, help="At the end, tell which calls were native.")
@click.option("--verify", is_flag=True, help="Run the stock code too, and stop at a difference.")
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def execute(report: bool, verify: bool, command: tuple[str, ...]) -> None:
    """Run a command whose Python processes prepare the same images and video sooner."""
    paths = [str(Path(switch.__file__).with_name("startup")), os.environ.get("PYTHONPATH")]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths))}
    try:
        if not (report or verify):
            for it in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python has chosen to ignore
                signal.signal(it, signal.SIG_DFL)
            os.execvpe(command[0], command, environment)
        if not hasattr(signal, "sigtimedwait"):
            raise click.ClickException("--report and --verify need Linux")
        with tempfile.TemporaryDirectory(prefix="pyvlpre-", ignore_cleanup_errors=True) as place:
            environment |= {folder.VARIABLE: place, folder.VERIFY_VARIABLE: "1" * verify}
            status = _watched(command, environment, found := Path(place, folder.DIFFERENCE))
            if report:
                click.echo(_report(place), err=True)
            if found.exists():
                click.echo(found.read_text(), err=True, nl=False)
                status = folder.DIFFERENCE_STATUS
            elif verify:
                click.echo(_verdict(place), err=True)
    except (FileNotFoundError, PermissionError) as error:
        click.echo(f"Error: cannot run {command[0]}: {error.strerror}", err=True)
        status = 127 if isinstance(error, FileNotFoundError) else 126  # as a shell's
    _end_with(status)


def _watched(command: tuple[str, ...], environment: dict[str, str], difference: Path) -> int:
    """Runs it until it ends or a difference is found, and passes signals on to it."""
    awaited = {signal.SIGCHLD, *(signal.Signals[it] for it in _PASSED_ON)}
    before = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    was_sent_to_all = _witness()
    child = subprocess.Popen(
        command,
        env=environment,
        close_fds=False,
        preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, before),
    )
    while child.poll() is None and not difference.exists():
        sent = signal.sigtimedwait(awaited, _SECONDS_BETWEEN_LOOKS)
        if sent and sent.si_signo != signal.SIGCHLD and not was_sent_to_all(sent.si_signo):
            child.send_signal(sent.si_signo)
    child.terminate()
    try:
        return child.wait(_SECONDS_TO_END)
    except subprocess.TimeoutExpired:
        child.kill()
        return child.wait()


def _witness() -> Callable[[int], bool]:
    """A terminal or a scheduler signals the whole group, and the command must not get it twice.
    Only another process of the group can tell, so one is forked that just waits to be asked."""
    ours, its = socket.socketpair()
    if not os.fork():
        ours.close()
        while asked := its.recv(1):
            its.send(bytes([bool(signal.sigtimedwait(asked, _SECONDS_FOR_A_GROUP))]))
        os._exit(0)
    its.close()

    def has_it_too(number: int) -> bool:
        with contextlib.suppress(OSError):
            ours.send(bytes([number]))
            return ours.recv(1) == b"\1"
        return False

    return has_it_too


def _end_with(status: int) -> NoReturn:
    """A negative one is the signal that has ended the command."""
    if status < 0:
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
        os.kill(os.getpid(), -status)
    sys.exit(status)


def _report(place: str) -> str:
    counts, processes = folder.totals(place)
    if not counts:
        return "pyvlpre: the command made no call that it could speed up"
    lines = [f"pyvlpre: the calls of {processes} process{'es' * (processes != 1)}"]
    lines.append(f"{'':34}{'native':>10}{'seconds':>10}{'others':>10}")
    for kind in sorted({kind for kind, _ in counts}, key=str.lower):
        own = {reason: it for (its_kind, reason), it in counts.items() if its_kind == kind}
        native = own.pop("", folder.Count())
        others = sum(it.calls for it in own.values())
        lines.append(f"{kind:34}{native.calls:10,}{native.seconds:10.2f}{others:10,}")
        reasons = sorted(own, key=lambda it: -own[it].calls)
        lines += [f"    {own[it].calls:,}: {it}" for it in reasons[:_MOST_REASONS]]
        if rest := sum(own[it].calls for it in reasons[_MOST_REASONS:]):
            lines.append(f"    {rest:,}: for other reasons")
    return "\n".join(lines)


def _verdict(place: str) -> str:
    counts, _ = folder.totals(place)
    compared = sum(
        it.calls for (_, reason), it in counts.items() if it.seconds and reason != folder.VARIES
    )
    return f"pyvlpre: {compared:,} call{'s' * (compared != 1)} compared, and no difference found"
