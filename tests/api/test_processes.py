"""Real processes: forks, exits and SIGTERM."""

import signal
import subprocess
import sys

import pytest

from tests.api.helpers import Registry, count_with_numpy, get_counts, make_columns
from tests.servers.process import ROOT

PRELUDE = """
import ctypes, multiprocessing, os, signal, sys
from stream_psi import Monitor
from tests.api.helpers import make_baseline, make_columns, to_dicts

monitor = Monitor(make_baseline(), store=sys.argv[1], windows={"w": {"rows": 4000}})
rows = to_dicts(make_columns(4000))

def observe_share(index):
    for row in rows[index * 800 : (index + 1) * 800]:
        monitor.observe(row)
"""
FORKS = """
assert monitor.flush(60)
observe_share(0)  # Buffered at the fork, with the store open.
pids = []
for index in (1, 2):
    if (pid := os.fork()) == 0:
        observe_share(index)
        sys.exit()
    pids.append(pid)
context = multiprocessing.get_context("fork")
processes = [context.Process(target=observe_share, args=(index,)) for index in (3, 4)]
[process.start() for process in processes]
[process.join() for process in processes]
assert [os.waitpid(pid, 0)[1] for pid in pids] == [0, 0]
"""
FORKS_WITHOUT_HOOKS = """
for index in range(2):
    if ctypes.PyDLL(None).fork() == 0:
        observe_share(index)
        os._exit(not monitor.flush(60))
    assert os.wait()[1] == 0
"""
POOL = """
if __name__ == "__main__":
    with multiprocessing.get_context(sys.argv[2]).Pool(2) as pool:
        pool.map(observe_share, range(5), chunksize=1)
"""
WINDOWS = {"w": {"rows": 4000}}


@pytest.fixture
def run_script(tmp_path, monkeypatch):
    """Run PRELUDE and a script on the store of `create_monitor`, or on `url`."""
    monkeypatch.setenv("PYTHONPATH", str(ROOT))

    def run(script, *arguments, url=f"sqlite:///{tmp_path}/store.db", expected_status=0):
        (tmp_path / "script.py").write_text(PRELUDE + script)
        command = [sys.executable, "-W", "ignore", tmp_path / "script.py", url, *arguments]
        process = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert (process.returncode, process.stderr) == (expected_status, "")

    return run


def test_unhooked_forks_get_own_offsets(run_script, create_monitor, registry):
    run_script(FORKS_WITHOUT_HOOKS)
    monitor = create_monitor(windows=WINDOWS)
    assert len(monitor._writers.get_writer().store.read_state(monitor._spec).partitions) == 2
    assert registry.get_value("rows_total") == 1600


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_forked_workers_flush_at_exit(run_script, create_monitor, tmp_path, request, database):
    url = f"sqlite:///{tmp_path}/store.db"
    if database == "postgresql":
        url = request.getfixturevalue("postgres").create_database()
    run_script(FORKS, url=url)
    registries = [Registry(), Registry()]
    monitors = [create_monitor(store=url, windows=WINDOWS, registry=item) for item in registries]
    expected_counts = count_with_numpy(make_columns(4000))
    assert [get_counts(report) for report in monitors[0].reports()] == [expected_counts]
    assert [registry.get_value("rows_total") for registry in registries] == [4000, 4000]
    first, second = (
        registry.get_value("value", window="w", segment="all", feature="x")
        for registry in registries
    )
    assert first == second > 0


@pytest.mark.parametrize("start_method", ["fork", "forkserver"])
def test_terminated_pool_stores_all_rows(run_script, create_monitor, start_method):
    run_script(POOL, start_method)
    (report,) = create_monitor(windows=WINDOWS).reports()
    assert get_counts(report) == count_with_numpy(make_columns(4000))


@pytest.mark.parametrize(
    "script",
    [
        "signal.raise_signal(signal.SIGTERM)",
        # As if the signal had interrupted the binning inside `observe`.
        "with monitor._writers.get_writer().buffer._lock: signal.raise_signal(signal.SIGTERM)",
        # Another thread receives the signal, while the main thread waits and runs no handler.
        "import threading\n"
        "threading.Timer(0.2, signal.raise_signal, [signal.SIGTERM]).start()\n"
        "threading.Event().wait()",
    ],
)
def test_sigterm_stores_rows_then_kills(run_script, create_monitor, registry, script):
    run_script(f"observe_share(0)\n{script}", expected_status=-signal.SIGTERM)
    create_monitor(windows=WINDOWS)
    assert registry.get_value("rows_total") == 800


def test_own_sigterm_handler_is_kept(run_script, create_monitor, registry):
    run_script(
        "observe_share(0)\n"
        "previous = signal.signal(signal.SIGTERM, lambda *args: previous(*args))\n"
        "signal.raise_signal(signal.SIGTERM)\n"
        "observe_share(1)"
    )
    create_monitor(windows=WINDOWS)
    assert registry.get_value("rows_total") == 1600


def test_native_sigterm_handler_is_kept(run_script):
    run_script(
        "signal.signal(signal.SIGTERM, signal.SIG_DFL)\n"
        "ctypes.CDLL(None).signal(signal.SIGTERM, ctypes.c_void_p(signal.SIG_IGN))\n"
        "observe_share(0)\n"
        "signal.raise_signal(signal.SIGTERM)"
    )
