"""Download the servers and data that the tests need into .servers/, and report what failed."""

import sys

from tests.features import embeddings
from tests.servers import ServerNotInstalledError, flights, grafana_library, kafka

if __name__ == "__main__":
    complete = True
    for name, download in (
        ("the flights", flights.download),
        ("Apache Kafka", kafka.download),
        ("Grafana's packages", grafana_library.download),
        ("the sentence embeddings", embeddings.download),
    ):
        try:
            download()
        except (ServerNotInstalledError, RuntimeError) as error:
            complete = False
            print(f"Could not download {name}: {error}", file=sys.stderr)
    sys.exit(0 if complete else 1)
