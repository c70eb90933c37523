"""Waiting for what other processes do."""

import time
from collections.abc import Callable


def until(condition: Callable[[], object], what: str, patience_s: float = 120) -> None:
    give_up_s, pause_s = time.monotonic() + patience_s, 0.02
    while not condition():
        if time.monotonic() > give_up_s:
            raise TimeoutError(f"Waited {patience_s:.0f} s in vain for {what}.")
        time.sleep(pause_s)
        pause_s = min(pause_s * 1.2, 2)
