"""Compose and Kubernetes manifests, checked by their own tools without an engine or a cluster."""

import shutil
from pathlib import Path

import pytest
import yaml

from stream_psi.config import load_config
from tests.deploy.scenario import RULES
from tests.servers.process import DOWNLOADS, ROOT, find_program, run_command

DEPLOY = ROOT / "deploy"
HINT = "install it, or: micromamba create -p .servers/tools -c conda-forge docker-compose kustomize"


def build_kustomization(directory):
    local = DOWNLOADS / "tools/bin/kustomize"
    path = find_program("kustomize", local, "kubectl", hint=HINT)
    built = run_command(path, "kustomize" if Path(path).name == "kubectl" else "build", directory)
    return {item["kind"]: item for item in yaml.safe_load_all(built)}


@pytest.fixture(scope="module")
def services():
    plugins = (
        f"{directory}/cli-plugins/docker-compose"
        for directory in ("/usr/libexec/docker", Path.home() / ".docker")
    )
    compose = find_program(
        "docker-compose", DOWNLOADS / "tools/bin/docker-compose", *plugins, hint=HINT
    )
    return yaml.safe_load(run_command(compose, "-f", DEPLOY / "compose.yaml", "config"))["services"]


@pytest.fixture(scope="module")
def objects():
    return build_kustomization(DEPLOY / "kubernetes")


def test_compose_ports_are_loopback(services):
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port["target"] for port in ports} == {9092, 9774, 9090, 9093, 3000}
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}


def test_compose_mounts_are_read_only(services):
    binds = [
        v
        for service in services.values()
        for v in service.get("volumes", [])
        if v["type"] == "bind"
    ]
    assert binds
    assert [
        bind for bind in binds if not (Path(bind["source"]).exists() and bind["read_only"])
    ] == []


def test_compose_targets_use_service_names(services):
    config = yaml.safe_load((DEPLOY / "compose/prometheus.yaml").read_text())
    for peer in (config["scrape_configs"][0], config["alerting"]["alertmanagers"][0]):
        name, port = peer["static_configs"][0]["targets"][0].split(":")
        assert services[name]["ports"][0]["target"] == int(port)


def test_prometheus_rule_matches_rules(objects):
    assert objects["PrometheusRule"]["spec"] == yaml.safe_load(RULES.read_text())


def test_service_monitor_selects_unready_pods(objects):
    monitor, service, pod = (
        objects["ServiceMonitor"]["spec"],
        objects["Service"],
        objects["Deployment"]["spec"]["template"],
    )
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert service["metadata"]["labels"][monitor["jobLabel"]] == "stream-psi"
    assert service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
    assert service["spec"]["publishNotReadyAddresses"]
    (port,) = service["spec"]["ports"]
    assert monitor["endpoints"][0]["port"] == port["name"]
    assert pod["spec"]["containers"][0]["ports"] == [
        {"name": port["targetPort"], "containerPort": 9774}
    ]


def test_pod_is_limited_and_unprivileged(objects):
    pod = objects["Deployment"]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    assert container["livenessProbe"]["httpGet"]["path"] == "/-/healthy"
    assert container["readinessProbe"]["httpGet"]["path"] == "/-/ready"
    assert container["resources"]["limits"].keys() == {"cpu", "memory"}
    assert container["securityContext"]["readOnlyRootFilesystem"]
    assert f"USER {pod['securityContext']['runAsUser']}:" in (DEPLOY / "Dockerfile").read_text()
    assert pod["enableServiceLinks"] is False


def test_new_baseline_rolls_pods(tmp_path):
    shutil.copytree(DEPLOY / "kubernetes", tmp_path, dirs_exist_ok=True)
    names = set()
    for baseline in ("first", "second"):
        (tmp_path / "example/baseline.json").write_text(baseline)
        built = build_kustomization(tmp_path / "example")
        pod = built["Deployment"]["spec"]["template"]["spec"]
        assert pod["containers"][0]["image"].startswith("registry.example.com/")
        assert pod["volumes"][0]["configMap"]["name"] == built["ConfigMap"]["metadata"]["name"]
        names.add(built["ConfigMap"]["metadata"]["name"])
    assert len(names) == 2


def test_example_reads_store_url_secret(tmp_path, monkeypatch):
    # The kubelet writes a dated directory, and links each key to it through ..data.
    key = "STREAM_PSI_STORE__URL"
    url = "postgresql://psi:secret@db/psi"
    (tmp_path / "..2026_01_01").mkdir()
    (tmp_path / "..2026_01_01" / key).write_text(url)
    (tmp_path / "..data").symlink_to("..2026_01_01")
    (tmp_path / key).symlink_to(f"..data/{key}")
    monkeypatch.setenv("STREAM_PSI_SECRETS_DIR", str(tmp_path))
    assert (
        load_config(DEPLOY / "kubernetes/example/config.yaml").store.url.get_secret_value() == url
    )
