"""`stream-psi check` on access to Apache Kafka, SQLite and PostgreSQL."""

import sqlite3

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)

from stream_psi import Monitor
from stream_psi.store.migrations import get_latest_version
from tests.checks.helpers import get_lines, make_rows
from tests.runtime.harness import produce, write_config
from tests.servers.kafka import Kafka

pytestmark = pytest.mark.usefixtures("baseline")


def test_unknown_topic_gets_nearest_name(kafka, tmp_path, check):
    kafka.create_topic("model-inferences")
    output = check(
        write_config(tmp_path, kafka.bootstrap, {"m": {"topic": "model-inference"}}),
        expected_status=2,
    )
    assert get_lines(output, "error") == [
        "topic 'model-inference' does not exist; did you mean 'model-inferences'?"
    ]
    assert "model-inference" not in kafka.admin.list_topics().topics


def test_wrong_credentials_are_not_shown(kafka, postgres, tmp_path, check):
    options = kafka.secure_options | {"sasl.password": "s3cret-one"}
    store = {"url": postgres.url().replace(postgres.password, "s3cret-two")}
    monitors = {"m": {"topic": "any"}}
    config = write_config(
        tmp_path, kafka.secure_bootstrap, monitors, kafka={"options": options}, store=store
    )
    output = check(config, expected_status=2)
    broker, database = get_lines(output, "error")
    assert "wrong credentials" in broker and "password authentication failed" in database
    assert "s3cret" not in output


def test_denied_access_is_named(tmp_path, check):
    settings = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
    }
    with Kafka(settings=settings) as kafka:
        produce(kafka.bootstrap, kafka.create_topic("open"), make_rows(400))
        kafka.create_topic("closed")

        def allow(kind, name, operation=AclOperation.READ):
            grant = (f"User:{kafka.user}", "*", operation, AclPermissionType.ALLOW)
            for future in kafka.admin.create_acls(
                [AclBinding(kind, name, ResourcePatternType.PREFIXED, *grant)]
            ).values():
                future.result(60)

        allow(ResourceType.TOPIC, "open")
        monitors = {name: {"topic": name} for name in ("open", "closed")}
        config = write_config(
            tmp_path, kafka.secure_bootstrap, monitors, kafka={"options": kafka.secure_options}
        )
        for name in monitors:
            errors = get_lines(check(config, "--monitor", name, expected_status=2), "error")
            assert "access to the group is denied" in errors[0] and len(errors) == 1 + (
                name == "closed"
            )
        allow(ResourceType.GROUP, "stream-psi.", AclOperation.DESCRIBE)
        (error,) = get_lines(check(config, "--monitor", "open", expected_status=2), "error")
        assert "access to the group is denied" in error
        allow(ResourceType.GROUP, "stream-psi.")
        output = check(config, expected_status=2)
        (error,) = get_lines(output, "error")
        assert "access to the topic is denied" in error and "sampled 400 messages" in output


def test_absent_broker_is_one_error(tmp_path, free_port, check):
    monitors = {"a": {"topic": "a"}, "b": {"topic": "b", "baseline": "absent.json"}}
    broker, baseline = get_lines(
        check(write_config(tmp_path, f"127.0.0.1:{free_port()}", monitors), expected_status=2),
        "error",
    )
    assert "the broker is unreachable" in broker and "absent.json" in baseline


def test_sqlite_store_is_not_modified(write_monitor, check, tmp_path, baseline):
    config = write_monitor(make_rows(400))
    file = tmp_path / "stream-psi.db"
    with Monitor(baseline, store=f"sqlite:///{file}", registry=None) as running:
        assert running.flush()
        assert f"schema version {get_latest_version()}" in check(config)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert f"schema version {get_latest_version()}" in check(config)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    connection = sqlite3.connect(file, isolation_level=None)
    connection.execute("UPDATE stream_psi_about SET schema_version=99")
    connection.close()
    assert "has schema version 99" in check(config, expected_status=2)
    file.write_text("age,city\n" * 100)
    assert "not a database" in check(config, expected_status=2)


def test_postgresql_privileges_are_checked(write_monitor, check, postgres, baseline):
    url = postgres.create_database()
    config = write_monitor(make_rows(400), {"store": {"url": url}})
    output = check(config)
    assert "not created yet" in output and postgres.password not in output
    assert (
        postgres.execute("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'", url) == "0"
    )
    postgres.execute(f"CREATE USER reader PASSWORD '{postgres.password}'")
    postgres.execute("REVOKE CREATE ON SCHEMA public FROM PUBLIC", url)
    config.write_text(config.read_text().replace(f"//{postgres.user}:", "//reader:"))
    assert "cannot create the tables" in check(config, expected_status=2)
    Monitor(baseline, store=url, registry=None).close()
    postgres.execute("GRANT SELECT ON ALL TABLES IN SCHEMA public TO reader", url)
    assert "cannot write the tables" in check(config, expected_status=2)
