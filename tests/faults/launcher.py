"""`stream-psi run` with failpoints in its checkpoint, so that the product needs no test hook.

The file that FAILPOINT_PATH names holds `STEP ACTION`. The first process to reach that step with
rows to store takes the file, writes its pid to `<file>.triggered`, and performs the action.
TIMEOUTS holds the arguments of `Timeouts` as JSON.
"""

import argparse
import faulthandler
import json
import os
import signal
import sys
import threading
from pathlib import Path

lazy from sqlalchemy import Engine, event

lazy from stream_psi.cli import run
lazy from stream_psi.store import checkpoint
lazy from stream_psi.store.database import StoreUnavailableError
lazy from stream_psi.store.sql_window_store import SqlWindowStore
lazy from stream_psi.streaming import offsets
lazy from stream_psi.streaming.window_operator import WindowOperator
lazy from stream_psi.timeouts import Timeouts

STEPS = ("counted", "locked", "merged", "scored", "half_written", "written", "committed")

_current_checkpoint = threading.local()


def _raise_lost_reply():
    raise StoreUnavailableError("the reply to the commit was lost")


_ACTIONS = {
    "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "freeze": lambda: signal.pthread_kill(threading.get_ident(), signal.SIGSTOP),
    "hang": lambda: threading.Event().wait(),
    "fail": _raise_lost_reply,
}


def _trigger_failpoint(step):
    if not getattr(_current_checkpoint, "has_rows", False):
        return
    path = Path(os.environ["FAILPOINT_PATH"])
    try:
        armed_step, action = path.read_text().split()
        if armed_step != step:
            return
        claimed_path = path.rename(path.with_suffix(".claimed"))
    except FileNotFoundError:
        return
    claimed_path.write_text(str(os.getpid()))
    claimed_path.rename(path.with_suffix(".triggered"))
    _ACTIONS[action]()


def _add_failpoints(owner, name, before=None, after=None):
    original = getattr(owner, name)

    def call_with_failpoints(*arguments, **options):
        _trigger_failpoint(before)
        result = original(*arguments, **options)
        _trigger_failpoint(after)
        return result

    setattr(owner, name, call_with_failpoints)


def _install_failpoints():
    faulthandler.register(signal.SIGUSR1)  # Prints the stacks of a replica that hangs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    _add_failpoints(offsets, "advance_offsets", before="locked")
    _add_failpoints(WindowOperator, "merge_aggregate", after="merged")
    _add_failpoints(SqlWindowStore, "flush", before="scored", after="half_written")
    event.listen(Engine, "commit", lambda _: _trigger_failpoint("written"))
    _add_failpoints(checkpoint, "commit_checkpoint", before="counted", after="committed")
    original = checkpoint.commit_checkpoint

    def commit_checkpoint(store, spec, aggregate, *arguments):
        _current_checkpoint.has_rows = aggregate.row_count > 0
        try:
            return original(store, spec, aggregate, *arguments)
        finally:
            _current_checkpoint.has_rows = False

    checkpoint.commit_checkpoint = commit_checkpoint


if __name__ in ("__main__", "__mp_main__"):  # The second is a process of `--workers`.
    _install_failpoints()
if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    run.configure(parser)
    run.run(parser.parse_args(sys.argv[2:]), Timeouts(**json.loads(os.environ["TIMEOUTS"])))
