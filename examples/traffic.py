"""Send 1,000 applications to the server. With --drift, incomes arrive in cents."""

import json
import sys
import time
import urllib.error
import urllib.request

from model import FEATURES, PORT, make_applications


def post_rows(rows, timeout_s=30):
    """Return the scores of `rows`. Retries for `timeout_s` while the server is starting."""
    url = f"http://127.0.0.1:{PORT}/predict"
    deadline = time.monotonic() + timeout_s
    while True:
        try:
            return json.load(urllib.request.urlopen(url, json.dumps(rows).encode()))
        except urllib.error.URLError as error:
            if not isinstance(error.reason, ConnectionRefusedError) or time.monotonic() > deadline:
                raise
            time.sleep(0.2)


if __name__ == "__main__":
    columns = make_applications(1000, seed=4)
    if "--drift" in sys.argv:
        columns["income"] *= 100
    rows = [{name: columns[name][index].item() for name in FEATURES} for index in range(1000)]
    scores = [*post_rows(rows[start : start + 20]) for start in range(0, len(rows), 20)]
    print(f"Mean score of {len(scores)} applications: {sum(scores) / len(scores):.3f}")
