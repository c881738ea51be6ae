"""The Dockerfile's install step and Compose's commands, run under a temporary directory."""

import contextlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import yaml

from tests.servers import reserve_port, wait_until
from tests.servers.process import HOST, ROOT, fetch_url, is_reachable, run_command

DOCKERFILE = (ROOT / "deploy/Dockerfile").read_text().replace("\\\n", " ")
SERVICES = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())["services"]


def find_instructions(name):
    return re.findall(rf"^{name} (.+)$", DOCKERFILE, re.M)


def test_image_scores_compose_traffic(tmp_path, kafka):
    port = reserve_port()

    def relocate(text):
        text = re.sub(
            r"/(?:opt|etc|var/lib)/stream-psi(?![.\w])", lambda match: f"{tmp_path}{match[0]}", text
        )
        return (
            text.replace("kafka:19092", kafka.bootstrap)
            .replace("9774", str(port))
            .replace("0.0.0.0", HOST)
        )

    context = tmp_path / "src"
    for name in re.findall(r"^!(.+)$", (ROOT / "deploy/Dockerfile.dockerignore").read_text(), re.M):
        (context / name).parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, context / name)
    for step in find_instructions("RUN"):
        if step.startswith("python "):
            run_command(sys.executable, *shlex.split(relocate(step))[1:], cwd=context)
    shutil.rmtree(context)

    (tmp_path / "etc/stream-psi").mkdir(parents=True)
    (workdir := tmp_path / "var/lib/stream-psi").mkdir(parents=True)
    image = dict(
        relocate(line).replace("$PATH", os.defpath).split("=") for line in find_instructions("ENV")
    )
    image["STREAM_PSI_HTTP__PORT"] = str(port)
    entrypoint, default, health = (
        json.loads(text[text.index("[") :])
        for (text,) in map(find_instructions, ("ENTRYPOINT", "CMD", "HEALTHCHECK"))
    )

    def get_container_command(name):
        service = SERVICES[name]
        environment = image | {
            key: relocate(value) for key, value in service.get("environment", {}).items()
        }
        return [*entrypoint, *map(relocate, service.get("command", default))], {
            "env": environment,
            "cwd": workdir,
        }

    command, options = get_container_command("write-files")
    for _ in range(2):  # Every `up` runs it again.
        run_command(*command, **options)
    kafka.create_topic("credit")
    log = tmp_path / "log"
    with contextlib.ExitStack() as stack:
        stack.callback(kafka.delete_topic, "credit")
        output = stack.enter_context(log.open("w"))
        for name in ("traffic", "stream-psi"):
            command, options = get_container_command(name)
            process = stack.enter_context(
                subprocess.Popen(command, stdout=output, stderr=output, **options)
            )
            stack.callback(process.terminate)
        url = f"http://{HOST}:{port}"
        wait_until(lambda: is_reachable(f"{url}/-/ready"), message=log.read_text)
        run_command(*map(relocate, health), **options)
        wait_until(
            lambda: b"\nstream_psi_value{" in fetch_url(f"{url}/metrics"),
            120,
            log.read_text,
            interval=0.5,
        )
        assert f'url="{url}'.encode() in fetch_url(f"{url}/metrics")
        assert b'id="featuredrifthigh"' in fetch_url(f"{url}/runbook")
    assert process.returncode == 0
