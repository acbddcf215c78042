"""A time limit for calls that have none of their own."""

import contextlib
import threading
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def deadline(seconds: float, abort: Callable[[], None]) -> Iterator[None]:
    """Call `abort` after `seconds`, to make the block fail, and report that failure as a TimeoutError."""
    expired = threading.Event()

    def expire() -> None:
        expired.set()
        abort()

    timer = threading.Timer(seconds, expire)
    timer.daemon = True
    timer.start()
    try:
        yield
    except Exception:
        if expired.is_set():
            raise TimeoutError(f"no answer in {seconds:g} s") from None
        raise
    finally:
        timer.cancel()
