"""The signals that ask a run to save and stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

USR1 = getattr(signal, "SIGUSR1", None)
"""What sbatch is told to send ahead of the time limit. Windows has none."""
STOPPING = [number for number in (signal.SIGTERM, signal.SIGINT, USR1) if number]


class Signals:
    """Notes them in `received`. A second Ctrl-C interrupts at once."""

    def __init__(self) -> None:
        self.received: set[int] = set()

    @contextmanager
    def noted(self) -> Iterator["Signals"]:
        before = self.listen()
        try:
            yield self
        finally:
            for number, handler in before.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def listen(self) -> dict[signal.Signals, Any]:
        if threading.current_thread() is not threading.main_thread():
            return {}
        return {number: signal.signal(number, self._note) for number in STOPPING}

    def _note(self, number: int, frame: Any) -> None:
        if self.received and number == signal.SIGINT:
            raise KeyboardInterrupt
        self.received.add(number)
