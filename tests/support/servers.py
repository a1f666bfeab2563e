"""Chat messages, and servers on loopback."""

import base64
import contextlib
import functools
import http.server
import os
import re
import signal
import socket
import subprocess
import threading
import time
import urllib.request
from urllib.parse import unquote, urlsplit


def data_url(data, kind="image/jpeg"):
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"


def part(kind, url, **options):
    return {"type": f"{kind}_url", f"{kind}_url": {"url": str(url), **options}}


def text(words):
    return {"type": "text", "text": words}


def user(*parts):
    return [{"role": "user", "content": list(parts)}]


@contextlib.contextmanager
def serving(command_for, variables, log):
    """`command_for` takes a free port. Yields the server's address and its process."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with log.open("w") as output:
        process = subprocess.Popen(
            command_for(port), env=variables, stdout=output, stderr=output, start_new_session=True
        )
    try:
        address, deadline = f"http://127.0.0.1:{port}", time.monotonic() + 400
        while not answers(f"{address}/health"):
            assert process.poll() is None, log.read_text()[-4000:]
            assert time.monotonic() < deadline, log.read_text()[-4000:]
            time.sleep(0.2)
        yield address, process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # with the workers that it has started
        process.wait()


def answers(url):
    try:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=60).close()
    except OSError:
        return False
    return True


@contextlib.contextmanager
def files_served(folder):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class _Ranges(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_HEAD(self):
        self.do_GET(is_head=True)

    def do_GET(self, is_head=False):
        server, path = self.server, self.server.folder / unquote(urlsplit(self.path).path[1:])
        if not path.is_file():
            return self.send_error(404)
        size, asked = (
            path.stat().st_size,
            re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or ""),
        )
        start, end = (int(asked[1]), min(int(asked[2]) + 1, size)) if asked else (0, size)
        fault = None if is_head else server.fault(start, end)
        end -= (end - start + 1) // 2 * (fault == "short")
        self.send_response(206 if asked else 200)
        self.send_header("Content-Length", end - start)
        self.send_header("ETag", f'"{path.stat().st_mtime_ns}"')
        self.end_headers()
        server.requests.append((self.path, 0 if is_head else end - start))
        with path.open("rb") as file, contextlib.suppress(OSError):
            file.seek(start)
            self.wfile.write(file.read((end - start) // (1 + (fault == "dropped")) * (not is_head)))
        self.close_connection = fault == "dropped"

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def ranges_served(folder):
    """Yields the server. `requests` lists each one's path and the bytes that it got, and `fault`
    may make the answer for a range "short" or "dropped"."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Ranges) as server:
        server.folder, server.requests, server.fault = folder, [], lambda start, end: None
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
