"""What open monitors do when their process forks."""

import os
import threading
from collections.abc import Callable
from contextlib import ExitStack

from stream_psi.sources.push.writer import ProcessWriter

_open_tables: list[WriterTable] = []
_fork_lock = threading.Lock()
_fork_stack = ExitStack()
# Never freed: that would close connections which the parent process still uses.
_inherited_writers: list[ProcessWriter] = []


class WriterTable:
    """One monitor's writers by process id.

    A writer is created at its first use in each process, because uWSGI forks without running
    Python's hooks, and gevent patches after them.

    Args:
        create_writer: Creates the writer of the calling process.
    """

    def __init__(self, create_writer: Callable[[], ProcessWriter]) -> None:
        self.writers: dict[int, ProcessWriter] = {}
        self._create_writer = create_writer

    def get_writer(self) -> ProcessWriter:
        """Return the writer of this process."""
        pid = os.getpid()
        return self.writers.get(pid) or self.writers.setdefault(pid, self._create_writer())

    def open(self, connect: Callable[[], None]) -> None:
        """Call `connect` while no fork can happen, and then take part in forks."""
        with _fork_lock:
            connect()
            _open_tables.append(self)

    def close(self) -> bool:
        """Undo `open`. Return False if that was already done."""
        with _fork_lock:
            if self not in _open_tables:
                return False
            _open_tables.remove(self)
            return True


def _prepare_fork() -> None:
    _fork_lock.acquire()
    for table in _open_tables:
        writer = table.get_writer()
        if writer.store.database.file:
            _fork_stack.enter_context(writer.disconnect())


def _resume_after_fork() -> None:
    _fork_stack.close()
    _fork_lock.release()


def _reset_in_child() -> None:
    """The rows that were buffered at the fork are the parent's to store."""
    _resume_after_fork()
    for table in _open_tables:
        _inherited_writers.extend(table.writers.values())
        table.writers.clear()  # An ancestor's process id may be reused.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_prepare_fork, after_in_parent=_resume_after_fork, after_in_child=_reset_in_child
    )
