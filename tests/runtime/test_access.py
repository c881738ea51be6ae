"""SASL/SCRAM over TLS and ACLs against a real broker, and that no secret is ever shown."""

from contextlib import closing

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)

from tests.faults.deployment import Deployment
from tests.faults.traffic import Traffic
from tests.runtime.harness import FAST_REBALANCE_OPTIONS, run_cli, write_config
from tests.servers.kafka import Kafka

PASSWORD_VARIABLE = "STREAM_PSI_KAFKA__OPTIONS__SASL_PASSWORD"


def write_secure_config(deployment, overrides=frozendict(), other_monitors=frozendict()):
    """An override of None removes the option."""
    kafka = deployment.traffic.kafka
    options = FAST_REBALANCE_OPTIONS | kafka.secure_options | dict(overrides)
    options = {key: value for key, value in options.items() if value is not None}
    monitor = {
        "topic": deployment.traffic.topic,
        "windows": {"hourly": {"every": "1h"}},
        "time": {"idle_after": "10s"},
    }
    monitors = {"model": monitor, **other_monitors}
    directory = deployment.directory
    return write_config(directory, kafka.secure_bootstrap, monitors, kafka={"options": options})


def read_all_output(replica):
    paths = ("/", "/metrics", "/api/reports", "/-/ready", "/-/healthy")
    return replica.read_log() + "".join(replica.get_response(path)[1] for path in paths)


def test_reload_reads_mounted_password(deployment, traffic, kafka):
    secrets_directory = deployment.directory / "secrets"
    secrets_directory.mkdir()
    password_path = secrets_directory / PASSWORD_VARIABLE
    password_path.write_text("hunter2\n")
    config = write_secure_config(deployment, {"sasl.password": None})
    env = {"STREAM_PSI_SECRETS_DIR": str(secrets_directory)}
    replica = deployment.start_replica(config=config, env=env)
    replica.wait_for_error(
        "wrong credentials; check sasl.username, sasl.password and sasl.mechanism"
    )
    assert "hunter2" not in read_all_output(replica)

    password_path.write_text(f"{kafka.password}\n")
    replica.reload()
    traffic.send(3)
    deployment.assert_exact_counts()
    assert kafka.password not in read_all_output(replica)
    for path in deployment.directory.glob("stream-psi.db*"):
        assert kafka.password.encode() not in path.read_bytes()


def test_untrusted_certificate_is_named(deployment, kafka):
    overrides = {"ssl.ca.location": None, "sasl.password": None, "debug": "all"}
    config = write_secure_config(deployment, overrides)
    replica = deployment.start_replica(config=config, env={PASSWORD_VARIABLE: kafka.password})
    replica.wait_for_error("TLS failed; check security.protocol and ssl.ca.location")
    assert kafka.password not in read_all_output(replica)


@pytest.mark.parametrize(
    "overrides", [{"sasl.pasword": "hunter2"}, {"sasl.jaas.config": 'x password="hunter2";'}]
)
def test_invalid_option_hides_its_value(deployment, overrides):
    config = write_secure_config(deployment, overrides)
    stderr = run_cli("run", "--config", config, expected_status=2).stderr
    assert stderr.count("\n") == 1
    assert "kafka.options" in stderr
    assert "hunter2" not in stderr


def test_each_missing_acl_is_named(tmp_path):
    def allow(operation, resource_type, name, pattern=ResourcePatternType.LITERAL):
        principal = f"User:{kafka.user}"
        permission = AclPermissionType.ALLOW
        acl = AclBinding(resource_type, name, pattern, principal, "*", operation, permission)
        kafka.admin.create_acls([acl])[acl].result(60)

    settings = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",  # The plain listener, which the test itself uses.
    }
    with (
        Kafka(settings=settings) as kafka,
        closing(Deployment(tmp_path, traffic := Traffic(kafka))) as deployment,
    ):
        traffic.send(3)
        other = Traffic(kafka)
        other.send()
        config = write_secure_config(deployment, other_monitors={"other": {"topic": other.topic}})
        replica = deployment.start_replica(config=config)
        replica.wait_for_error("access to the topic is denied")
        allow(AclOperation.READ, ResourceType.TOPIC, traffic.topic)
        allow(AclOperation.DESCRIBE, ResourceType.TOPIC, other.topic)
        replica.wait_for_error("access to the group is denied")
        allow(AclOperation.READ, ResourceType.GROUP, "stream-psi.", ResourcePatternType.PREFIXED)
        deployment.assert_exact_counts()

        replica.wait_until(lambda: "topic is denied" in replica.get_response("/-/ready")[1])
        assert replica.get_status_code("/-/ready") == 200
        assert replica.get_metric("stale", monitor="other") == 1
        allow(AclOperation.READ, ResourceType.TOPIC, other.topic)
        replica.wait_for_metric("rows_total", other.row_count, monitor="other")
        replica.wait_for_metric("stale", 0)
