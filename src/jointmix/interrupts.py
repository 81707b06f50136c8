"""Ctrl-C and requests to terminate, which only the main thread gets."""

import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

_thread = threading.local()
# Windows has no SIGHUP.
_ENDINGS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]


def stop_when(event: threading.Event) -> None:
    """Tie this thread's work to an event."""
    _thread.stop = event


def check_stop() -> None:
    """To be called between slices of long work."""
    if hasattr(_thread, "stop") and _thread.stop.is_set():
        raise KeyboardInterrupt


@contextmanager
def _postponed(numbers: Sequence[signal.Signals], leave: bool) -> Iterator[None]:
    """These signals take their usual effect only after the block, which with `leave` they cut short."""
    received: list[int] = []

    def note(number: int, _: object) -> None:
        received.append(number)
        if leave:
            raise SystemExit(128 + number)

    try:
        with ExitStack() as handlers:
            if threading.current_thread() is threading.main_thread():
                for number in numbers:
                    handlers.callback(signal.signal, number, signal.signal(number, note))
            yield
    finally:
        for pending in received:
            signal.raise_signal(pending)


@contextmanager
def cleaning_up_first() -> Iterator[None]:
    """A signal that would end the process on the spot lets the block's `finally` clauses run first."""
    with _postponed([one for one in _ENDINGS if signal.getsignal(one) == signal.SIG_DFL], leave=True):
        yield


@contextmanager
def uninterrupted() -> Iterator[None]:
    """For a short step that must not be left half done."""
    # A handler that was not set from Python is None, and could not be put back.
    with _postponed([one for one in _ENDINGS if signal.getsignal(one) is not None], leave=False):
        yield
