"""Grafana's own escaping and formatting code, from its npm packages, run under Node.js."""

import json
import shutil

from tests.servers.process import (
    DOWNLOADS,
    ROOT,
    ServerNotInstalledError,
    find_program,
    run_command,
)

_DIRECTORY = DOWNLOADS / "grafana"
_BUNDLE = _DIRECTORY / "bundle.cjs"
_HINT = "install Node.js and npm, then make servers"


def download():
    """Install the packages, and bundle the code that the tests call."""
    if _BUNDLE.exists():
        return
    shutil.copytree(ROOT / "tests/servers/grafana", _DIRECTORY, dirs_exist_ok=True)
    options = ("--no-audit", "--no-fund", "--ignore-scripts", "--legacy-peer-deps")
    run_command(find_program("npm", hint=_HINT), "install", *options, cwd=_DIRECTORY)
    run_command(
        _DIRECTORY / "node_modules/.bin/esbuild",
        *("main.mjs", "--bundle", "--platform=node", f"--outfile={_BUNDLE}"),
        "--alias:@grafana/runtime=./runtime.mjs",
        cwd=_DIRECTORY,
    )


def call_function(name, *arguments):
    """Return the result of a function in `grafana/main.mjs`."""
    if not _BUNDLE.exists():
        raise ServerNotInstalledError(f"Grafana's packages are not downloaded: {_HINT}")
    command = (find_program("node", hint=_HINT), "--import=global-jsdom/register", _BUNDLE)
    return json.loads(run_command(*command, name, json.dumps(arguments), cwd=_DIRECTORY))
