"""The files that are generated from others. `make deploy-files` writes them."""

import json
from pathlib import Path

import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder

from deploy.generate import fleet, health, monitor

DEPLOY = Path(__file__).resolve().parents[1]


class _Dumper(yaml.SafeDumper):
    """Writes a text of several lines as a block, so that a diff of the rules can be read."""


_Dumper.add_representer(
    str,
    lambda dumper, text: dumper.represent_scalar(
        "tag:yaml.org,2002:str", text, "|" if "\n" in text else None
    ),
)


def _load_yaml(source: str) -> dict:
    return yaml.safe_load((DEPLOY / source).read_text(encoding="utf-8"))


def _dump_yaml(source: str, content: dict) -> str:
    heading = f"# Written by `make deploy-files` from deploy/{source}. Edit that file.\n"
    return heading + yaml.dump(content, Dumper=_Dumper, sort_keys=False, width=1000)


def _render_prometheus_rule() -> str:
    source = "prometheus/rules.yaml"
    metadata = {"name": "stream-psi", "labels": {"app.kubernetes.io/name": "stream-psi"}}
    kind = {"apiVersion": "monitoring.coreos.com/v1", "kind": "PrometheusRule"}
    return _dump_yaml(source, kind | {"metadata": metadata, "spec": _load_yaml(source)})


def _render_compose_prometheus() -> str:
    source = "prometheus/prometheus.yaml"
    config = _load_yaml(source)
    config["alerting"]["alertmanagers"][0]["static_configs"] = [{"targets": ["alertmanager:9093"]}]
    config["scrape_configs"][0]["static_configs"] = [{"targets": ["stream-psi:9774"]}]
    return _dump_yaml(source, config)


def render_files() -> dict[Path, str]:
    """Each generated file's path and text."""
    files = {
        DEPLOY / "kubernetes/monitoring/prometheus-rule.yaml": _render_prometheus_rule(),
        DEPLOY / "compose/prometheus.yaml": _render_compose_prometheus(),
    }
    for name, module in {"fleet": fleet, "monitor": monitor, "health": health}.items():
        dashboard = module.build_dashboard().build()
        for panel_id, panel in enumerate(dashboard.panels, 1):
            panel.id_val = panel_id
        for link in dashboard.links:
            link.placement = None  # The builder's default hides it in a menu.
        text = json.dumps(dashboard, cls=JSONEncoder, indent=2, sort_keys=True)
        files[DEPLOY / f"grafana/dashboards/{name}.json"] = text + "\n"
    return files
