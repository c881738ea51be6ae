"""Alertmanager on the shipped configuration. Only addresses and intervals are changed."""

import json
import shutil

import yaml

from tests.servers.process import (
    HOST,
    ROOT,
    Server,
    fetch_url,
    find_program,
    is_reachable,
    reserve_port,
)

SHIPPED = ROOT / "deploy/alertmanager"


class Alertmanager(Server):
    """Posts to `webhook_url`. `edit` may change the parsed configuration before it is written."""

    def __init__(self, webhook_url, group_wait="3s", group_interval="2s", edit=None):
        self._program = find_program(
            "prometheus-alertmanager",
            "alertmanager",
            hint="apt-get install prometheus-alertmanager",
        )
        super().__init__()
        self.address = f"{HOST}:{reserve_port()}"
        self.url = f"http://{self.address}"
        self._config = yaml.safe_load((SHIPPED / "alertmanager.yaml").read_text())
        for route in [self._config["route"], *self._config["route"].get("routes", [])]:
            route.update(group_wait=group_wait, group_interval=group_interval)
        for receiver in self._config["receivers"]:
            for webhook in receiver.get("webhook_configs", []):
                webhook["url"] = webhook_url
        if edit:
            edit(self._config)

    def list_alerts(self):
        """Every alert that Alertmanager holds, inhibited ones included."""
        return json.loads(fetch_url(f"{self.url}/api/v2/alerts"))

    def prepare(self):
        shutil.copytree(SHIPPED, self.directory, dirs_exist_ok=True)
        (self.directory / "alertmanager.yaml").write_text(yaml.safe_dump(self._config))

    def get_command(self):
        return [
            *(self._program, "--config.file=alertmanager.yaml", "--storage.path=data"),
            *(
                f"--web.listen-address={self.address}",
                f"--web.external-url={self.url}",
                "--cluster.listen-address=",
            ),
        ]

    def is_ready(self):
        return is_reachable(f"{self.url}/-/ready")
