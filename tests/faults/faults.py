"""The faults that the tests and the soak share. Each needs running traffic, and undoes itself."""

import os
import resource
import signal
import sqlite3
import subprocess
from contextlib import closing, contextmanager, suppress

import psutil

from tests.servers.process import find_program


def kill_at_step(replica, step):
    replica.inject_fault(step, "kill")
    assert replica.process.wait(30) == -signal.SIGKILL
    replica.start()


def freeze_past_session(deployment, frozen, other):
    """`frozen` stops with uncommitted counts, and `other` must count the same records."""
    pid = frozen.inject_fault("counted", "freeze")
    sent_s = deployment.traffic.next_ms / 1000

    def has_passed_sent_rows():
        return (other.get_metric("watermark_timestamp_seconds", monitor="model") or 0) > sent_s

    try:
        other.wait_until(has_passed_sent_rows)
    finally:
        os.kill(pid, signal.SIGCONT)


def freeze_in_transaction(deployment, frozen, other, step="half_written"):
    pid = frozen.inject_fault(step, "freeze")
    try:
        if deployment.postgres:  # The server ends the transaction.
            other.wait_for_progress()
        else:  # Nothing can take SQLite's lock from a live process.
            other.wait_for_metric("store_up", 0)
    finally:
        os.kill(pid, signal.SIGCONT)


def drop_commit_reply(deployment, replica):
    if deployment.postgres:
        deployment.proxy.replies_to_drop = 1
        replica.wait_until(lambda: deployment.proxy.replies_to_drop <= 0)
    else:
        replica.inject_fault("committed", "fail")


@contextmanager
def disconnect_store(deployment):
    """PostgreSQL crashes and recovers. SQLite has no server, so another program takes its lock."""
    if deployment.postgres:
        deployment.postgres.kill()
        yield
        deployment.postgres.start()
    else:
        connection = sqlite3.connect(deployment.sqlite_path, timeout=60, isolation_level=None)
        with closing(connection):
            connection.execute("BEGIN IMMEDIATE")
            yield


@contextmanager
def fill_disk(deployment):
    """Every write to a file fails in the process that writes the store, also to its log.

    The error is EFBIG where a full disk gives ENOSPC, and it also stops writes to allocated space.
    """
    if server := deployment.postgres:
        prlimit = find_program("prlimit", hint="apt-get install util-linux")

        def limit_file_size(pid):  # As the server's user, who alone has the permission.
            command = [prlimit, f"--pid={pid}", "--fsize=0:"]
            subprocess.run(command, capture_output=True, **server.process_options)

        # The parent first, so that its future children inherit the limit.
        limit_file_size(server.process.pid)
        with suppress(psutil.NoSuchProcess):
            for child in psutil.Process(server.process.pid).children():
                limit_file_size(child.pid)
        yield
        server.kill()
        server.start()
    else:
        pids = [replica.process.pid for replica in deployment.running_replicas]
        default_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        for pid in pids:
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, default_limits[1]))
        yield
        for pid in pids:
            resource.prlimit(pid, resource.RLIMIT_FSIZE, default_limits)
