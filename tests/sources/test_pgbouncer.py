"""The store behind PgBouncer in transaction mode."""

from stream_psi import Monitor
from stream_psi.checks.store import check_store
from tests.api.helpers import count_with_numpy, get_counts, make_baseline, make_columns, to_dicts
from tests.servers.pgbouncer import PgBouncer


def test_clients_share_a_server_connection(postgres, start_replica, caplog):
    """psycopg would prepare a statement at its sixth use, under a name that each client reuses."""
    table = make_columns(40)
    windows = {"w": {"rows": 40}}
    with PgBouncer(postgres) as pooler:
        url = pooler.create_database()
        replicas = [start_replica(url=url, windows=windows) for _ in range(2)]
        with Monitor(make_baseline(), store=url, windows=windows, registry=None) as monitor:
            for index, row in enumerate(to_dicts(table)):
                assert replicas[index % 2].post(row, {"Idempotency-Key": str(index)}).status == 200
                monitor.observe(row)
                assert monitor.flush(60)
            reports = [*monitor.reports(), *replicas[0].read_reports()]
        assert check_store(url, ["m"]).result.level == "ok"
        assert "store_unavailable" not in caplog.text
        for replica in replicas:
            replica.close()
    assert [get_counts(report) for report in reports] == [count_with_numpy(table)] * 2
