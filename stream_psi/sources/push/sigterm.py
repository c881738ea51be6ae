"""Stores buffered rows before SIGTERM ends the process, as it does a `Pool`'s workers.

Python runs a handler only when the main thread next executes bytecode. If the signal arrives just
before that thread blocks on a lock, or is delivered to another thread, the handler never runs,
and `Pool.terminate` waits forever. So the handler exists only while a writer thread does, and
that thread also reads the signal from the wakeup file descriptor.
"""

import ctypes
import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress

# The handler may have interrupted a call that holds a lock which the flush needs. After this
# long it returns, so that the call can finish.
_HANDLER_BLOCK_S = 1.0
_GET_HANDLER_PROTOTYPE = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)
_SET_HANDLER_PROTOTYPE = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)

_stop_callbacks: list[Callable[[], object]] = []
_wakeup_pipe: list[int] = []  # Its read and write ends, once it exists.


def register_stop_callback(stop: Callable[[], object]) -> None:
    """Have `stop` called at SIGTERM. The caller must run a thread that calls `poll_signal`.

    A handler that the application has set is left alone: the application then exits normally,
    which stores the rows. So is PID 1, which SIGTERM does not end by default.
    """
    _stop_callbacks.append(stop)
    # ValueError: this is not the main thread. AttributeError: the C API is not exported.
    with suppress(ValueError, AttributeError):
        # signal.getsignal does not see a handler that native code, such as uWSGI, has set.
        get_handler = _GET_HANDLER_PROTOTYPE(("PyOS_getsig", ctypes.pythonapi))
        if get_handler(signal.SIGTERM) is None and os.getpid() != 1:  # NULL is SIG_DFL.
            signal.signal(signal.SIGTERM, _handle_signal)
            _open_wakeup_pipe()


def unregister_stop_callback(stop: Callable[[], object]) -> None:
    """Undo `register_stop_callback`. The last call restores the default disposition."""
    with suppress(ValueError):  # It was registered before a fork.
        _stop_callbacks.remove(stop)
    if not _stop_callbacks and _is_handler_set():
        _restore_default_disposition()


def run_stop_callbacks() -> None:
    """Stop every writer of this process."""
    for stop in list(_stop_callbacks):
        stop()


def poll_signal() -> None:
    """Begin the termination if SIGTERM has arrived, whether or not its handler has run."""
    with suppress(OSError, IndexError):  # The pipe is empty, or closed.
        if signal.SIGTERM in os.read(_wakeup_pipe[0], 4096) and _is_handler_set():
            _start_termination()


def _is_handler_set() -> bool:
    return signal.getsignal(signal.SIGTERM) is _handle_signal


def _handle_signal(*_: object) -> None:
    # The application may have set its own handler later, which chains to this one. Under the
    # default disposition there would have been nothing to call.
    if _is_handler_set():
        try:
            _start_termination().join(_HANDLER_BLOCK_S)
        except Exception:  # No thread can start during interpreter shutdown, or in gevent's hub.
            _terminate()


def _start_termination() -> threading.Thread:
    def stop_and_terminate() -> None:
        try:
            run_stop_callbacks()
        finally:
            _terminate()

    thread = threading.Thread(target=stop_and_terminate, name="stream-psi exit", daemon=False)
    thread.start()
    return thread


def _restore_default_disposition() -> None:
    """Unlike `signal.signal`, this works on any thread."""
    _SET_HANDLER_PROTOTYPE(("PyOS_setsig", ctypes.pythonapi))(signal.SIGTERM, None)


def _terminate() -> None:
    _restore_default_disposition()
    os.kill(os.getpid(), signal.SIGTERM)


def _open_wakeup_pipe() -> None:
    """An event loop that has set its own descriptor keeps it: that wakes the main thread."""
    if not _wakeup_pipe:
        _wakeup_pipe.extend(os.pipe())
        for descriptor in _wakeup_pipe:
            os.set_blocking(descriptor, False)
    previous = signal.set_wakeup_fd(_wakeup_pipe[1], warn_on_full_buffer=False)
    if previous not in (-1, _wakeup_pipe[1]):
        signal.set_wakeup_fd(previous)


def _reset_in_child() -> None:
    """A child has no writer thread, and must not write its signals to the parent's pipe."""
    _stop_callbacks.clear()
    if _is_handler_set():
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if _wakeup_pipe:
        if (previous := signal.set_wakeup_fd(-1)) != _wakeup_pipe[1]:
            signal.set_wakeup_fd(previous)
        while _wakeup_pipe:
            os.close(_wakeup_pipe.pop())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_in_child)
