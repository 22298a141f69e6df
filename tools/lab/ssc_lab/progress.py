"""Progress on standard error: a line for each stage, with a running clock on a terminal."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator


@contextlib.contextmanager
def stage(title: str) -> Iterator[None]:
    started = time.monotonic()
    done = threading.Event()

    def tick() -> None:
        while not done.wait(1):
            _say(f"\r  {title}: {time.monotonic() - started:.0f} s")

    clock = threading.Thread(target=tick, daemon=True)
    on_terminal = sys.stderr.isatty()
    _say(f"  {title}: ")
    if on_terminal:
        clock.start()
    outcome = "failed after "
    try:
        yield
        outcome = ""
    finally:
        done.set()
        if on_terminal:
            clock.join()
            _say(f"\r  {title}: ")
        _say(f"{outcome}{time.monotonic() - started:.0f} s\n")


def _say(text: str) -> None:
    print(text, end="", file=sys.stderr, flush=True)
