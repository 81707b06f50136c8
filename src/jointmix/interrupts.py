"""Lets Ctrl-C, which only the main thread gets, stop the work of other threads."""

import threading

_thread = threading.local()


def stop_when(event: threading.Event) -> None:
    """Tie this thread's work to an event."""
    _thread.stop = event


def check_stop() -> None:
    """To be called between slices of long work."""
    if hasattr(_thread, "stop") and _thread.stop.is_set():
        raise KeyboardInterrupt
