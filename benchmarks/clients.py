"""Clients of a server that speaks OpenAI's protocol. They share its cores, so they do little."""

import json
import statistics
import threading
import time
import urllib.request
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tests.support.servers import answers


def asker(address: str, messages: Any, max_tokens: int = 1) -> Callable[[], str]:
    body = json.dumps({"model": "model", "messages": messages, "max_tokens": max_tokens}).encode()
    headers = {"Content-Type": "application/json"}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask() -> str:
        request = urllib.request.Request(f"{address}/v1/chat/completions", body, headers)
        with opener.open(request) as reply:
            return json.load(reply)["choices"][0]["message"]["content"]

    return ask


def under_load(address: str, messages: Any, concurrency: int, count: int) -> dict[str, float]:
    once, done, waits = asker(address, messages), threading.Event(), []

    def ask(_: int) -> None:
        once()

    def watch() -> None:
        while not done.wait(0.02):
            started = time.perf_counter()
            answers(f"{address}/health")
            waits.append(1000 * (time.perf_counter() - started))

    with ThreadPoolExecutor(concurrency + 1) as threads:
        list(threads.map(ask, range(concurrency)))
        threads.submit(watch)
        started = time.perf_counter()
        try:
            list(threads.map(ask, range(count)))
        finally:
            done.set()
        rate = count / (time.perf_counter() - started)
    health = {"health_median_ms": statistics.median(waits), "health_worst_ms": max(waits)}
    return {key: round(it, 1) for key, it in {"requests_per_second": rate, **health}.items()}
