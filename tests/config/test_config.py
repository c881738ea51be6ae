"""The config file and its overrides."""

import re

import pytest

from stream_psi.config import load_config
from stream_psi.errors import InputError
from tests.config.helpers import MONITORS
from tests.servers.process import ROOT


def get_options(config):
    return {key: value.get_secret_value() for key, value in config.kafka.options.items()}


def test_defaults_are_local(load, tmp_path):
    config = load()
    assert (config.http.host, config.kafka.bootstrap_servers) == ("127.0.0.1", "localhost:9092")
    assert config.store.url.get_secret_value() == f"sqlite:///{tmp_path / 'stream-psi.db'}"
    assert config.monitors["credit-model"].baseline == tmp_path / "baseline.json"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_encodings_load_equal(load, encoding):
    assert load(MONITORS.replace("\n", "\r\n").encode(encoding)) == load()


def test_yaml_anchors_share_settings(load):
    text = (
        "monitors:\n"
        "  a: &a {topic: one, baseline: b.json, policy: {page: 0.4}}\n"
        "  b: {<<: *a, topic: two}\n"
    )
    assert [(m.topic, m.policy.page) for m in load(text + "  c: {<<: *a}").monitors.values()] == [
        ("one", 0.4),
        ("two", 0.4),
        ("one", 0.4),
    ]


def test_override_precedence(load, tmp_path):
    # As Kubernetes mounts a secret: links into a hidden directory.
    (data := tmp_path / "secrets" / "..data").mkdir(parents=True)
    for name in (
        "STREAM_PSI_KAFKA__OPTIONS__SASL_PASSWORD",
        "STREAM_PSI_KAFKA__OPTIONS__SASL_USERNAME",
    ):
        (data / name).write_text("mounted\n")
        (data.parent / name).symlink_to(data / name)
    config = load(
        MONITORS + "kafka: {options: {sasl.username: file, sasl.password: file, client.id: file}}",
        SECRETS_DIR=str(data.parent),
        KAFKA__OPTIONS__SASL_USERNAME="variable",
        MONITORS__CREDIT_MODEL__POLICY__PAGE="0.4",
    )
    assert get_options(config) == {
        "sasl.username": "variable",
        "sasl.password": "mounted",
        "client.id": "file",
    }
    assert config.monitors["credit-model"].policy.page == 0.4
    assert "mounted" not in repr(config) + config.model_dump_json(include={"kafka", "store"})


@pytest.mark.parametrize("password", ["0123", "12:30", "1_000", "1.50", "2024-01-01", "0x1F"])
def test_numeric_password_is_verbatim(load, password):
    assert get_options(load(f"{MONITORS}kafka:\n  options:\n    sasl.password: {password}")) == {
        "sasl.password": password
    }


@pytest.mark.parametrize("password", ["007", "1.50", "true", '{"a": 1}', "[x", '"quoted"', "a__b"])
def test_variable_password_is_verbatim(load, password):
    assert get_options(load(KAFKA__OPTIONS__SASL_PASSWORD=password)) == {"sasl.password": password}


def test_kubernetes_variables_ignored(load):
    assert (
        load(PORT="tcp://10.0.0.1:9774", SERVICE_HOST="10.0.0.1", PORT_9774_TCP_PORT="9774")
        == load()
    )


def test_unknown_override_section_fails(load, tmp_path):
    with pytest.raises(InputError, match=r"STREAM_PSI_KAFAK__START: .* did you mean 'KAFKA'"):
        load(KAFAK__START="latest")
    (tmp_path / "secrets").mkdir()
    (tmp_path / "secrets" / "STREAM_PSI_STROE__URL").write_text("postgresql://")
    with pytest.raises(InputError, match="did you mean 'STORE'"):
        load(SECRETS_DIR=str(tmp_path / "secrets"))


def test_where_accepts_null(load):
    config = load("monitors: {m: {topic: t, baseline: b, where: {a: [v1, null], b: null, c: 2}}}")
    assert config.monitors["m"].where == {"a": ["v1", None], "b": None, "c": 2}


def test_token_and_labels_are_verbatim(load):
    config = load(
        "ingest: {port: 80, token: 0123}\n"
        "monitors: {m: {source: http, baseline: b, labels: {version: 1.10}}}"
    )
    assert (config.ingest.port, config.ingest.token.get_secret_value()) == (80, "0123")
    assert config.monitors["m"].labels == {"version": "1.10"}


def test_where_and_labels_keep_codes(load):
    (monitor,) = load(
        "monitors: {m: {topic: t, baseline: b, labels: {paging: off, gpu: true}, where: "
        "{country: [SE, NO, null], zip: 010, day: 2027-01-05, version: 2, live: true}}}"
    ).monitors.values()
    assert monitor.labels == {"paging": "off", "gpu": "true"}
    assert monitor.where == {
        "country": ["SE", "NO", None],
        "zip": "010",
        "day": "2027-01-05",
        "version": 2,
        "live": True,
    }


def test_example_configs_load(load):
    _, monitor = load_config(ROOT / "config.yaml").select_monitor(None)
    assert monitor.windows == load().select_monitor(None)[1].windows
    example = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/config.md").read_text(), re.DOTALL)[1]
    assert load(example).monitors["flights"].policy.get_thresholds("dep_delay") == (0.1, 0.8)
