"""Apache Kafka as one KRaft node, with a plain listener and one for SASL/SCRAM over TLS."""

import os
import secrets
import shutil
import uuid

from confluent_kafka import KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic, OffsetSpec

from tests.servers.process import (
    DOWNLOADS,
    HOST,
    ROOT,
    Server,
    ServerNotInstalledError,
    find_program,
    reserve_port,
    run_command,
    wait_until,
)

JARS = DOWNLOADS / "kafka-4.4.0"

# Topic settings under which the cleaner compacts within seconds. It skips the active segment, so
# produce once more, at least 100 ms later, to roll it.
COMPACTED = {
    "cleanup.policy": "compact",
    "segment.ms": "100",
    "min.cleanable.dirty.ratio": "0.001",
    "delete.retention.ms": "100",
}

_SETTINGS = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "auto.create.topics.enable": "false",
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000,
    # Classic members choose their session timeout. KIP-848 members get the broker's.
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "group.consumer.min.session.timeout.ms": 1000,
    "group.consumer.session.timeout.ms": 3000,
    "group.consumer.min.heartbeat.interval.ms": 100,
    "group.consumer.heartbeat.interval.ms": 300,
    # Tests replay records with old timestamps, so retention is off unless a topic sets it.
    "log.retention.ms": -1,
    "log.retention.check.interval.ms": 500,
    "log.initial.task.delay.ms": 500,
    "log.segment.delete.delay.ms": 1000,
    "log.cleaner.backoff.ms": 200,
    "log.cleaner.dedupe.buffer.size": 8 << 20,
    "log.index.size.max.bytes": 1 << 20,
    # A killed broker may register again only when its old session has run out.
    "broker.heartbeat.interval.ms": 500,
    "broker.session.timeout.ms": 6000,
    "num.network.threads": 2,
    "num.io.threads": 4,
    "sasl.enabled.mechanisms": "SCRAM-SHA-256,SCRAM-SHA-512",
    "ssl.keystore.type": "PKCS12",
}


def download():
    """Copy the broker's jars from Maven's repository."""
    if JARS.exists():
        return
    partial = JARS.with_name(f"partial-{os.getpid()}")
    try:
        run_command(
            find_program("mvn", hint="apt-get install default-jre-headless maven"),
            *("--batch-mode", "--quiet", "--file", ROOT / "tests/servers/kafka-pom.xml"),
            "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies",
            *("-DincludeScope=runtime", f"-DoutputDirectory={partial}"),
        )
        partial.rename(JARS)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


class Kafka(Server):
    """`bootstrap` is the plain listener. `secure_bootstrap` needs `secure_options`."""

    def __init__(self, heap="512m", settings=None):
        self._java = find_program(
            "java", hint="apt-get install default-jre-headless maven, then make servers"
        )
        if not JARS.exists():
            raise ServerNotInstalledError(
                "Apache Kafka is not downloaded: make servers (needs Java 17 and Maven)"
            )
        super().__init__()
        self._heap = heap
        self._settings = settings or {}
        self._admin = None
        self.bootstrap, self.secure_bootstrap, self._controller = (
            f"{HOST}:{reserve_port()}" for _ in range(3)
        )
        self.user, self.password = "monitor", secrets.token_hex(12)
        self.ca_path = self.directory / "ca.pem"
        self._cluster_id = f"A{secrets.token_hex(10)}A"  # Any 16 bytes in base64.

    def create_broker(self, node_id):
        """Return another broker of this cluster, not yet started. This node is its controller."""
        broker = Kafka(self._heap)
        broker._cluster_id = self._cluster_id
        broker._settings = self._settings | {
            "node.id": node_id,
            "process.roles": "broker",
            "controller.quorum.voters": f"1@{self._controller}",
            "listeners": f"PLAINTEXT://{broker.bootstrap},SASL_SSL://{broker.secure_bootstrap}",
        }
        return broker

    @property
    def secure_options(self):
        """librdkafka's settings for `secure_bootstrap`."""
        return {
            "security.protocol": "SASL_SSL",
            "sasl.mechanism": "SCRAM-SHA-512",
            "sasl.username": self.user,
            "sasl.password": self.password,
            "ssl.ca.location": str(self.ca_path),
        }

    @property
    def admin(self):
        """An AdminClient. It is recreated after a restart, to avoid the reconnection backoff."""
        if self._admin is None:
            self._admin = AdminClient({"bootstrap.servers": self.bootstrap, "log_level": 0})
        return self._admin

    def create_topic(self, name=None, partitions=4, config=None):
        """Create a topic, wait until every partition serves, and return its name."""
        name = name or f"topic-{uuid.uuid4().hex[:12]}"
        topic = NewTopic(
            name, partitions, 1, config={key: str(value) for key, value in (config or {}).items()}
        )
        self.admin.create_topics([topic])[name].result(60)
        wait_until(lambda: self._is_serving(name, partitions))
        return name

    def delete_topic(self, name):
        self.admin.delete_topics([name])[name].result(60)
        wait_until(lambda: name not in self.admin.list_topics(timeout=30).topics)

    def add_partitions(self, name, total):
        """Grow a topic to `total` partitions."""
        self.admin.create_partitions([NewPartitions(name, total)])[name].result(60)
        wait_until(lambda: self._is_serving(name, total))

    def delete_records(self, name, partition, before):
        """Drop the records under offset `before`, as retention would."""
        for result in self.admin.delete_records([TopicPartition(name, partition, before)]).values():
            result.result(60)

    def _is_serving(self, name, partitions):
        topic = self.admin.list_topics(timeout=30).topics.get(name)
        if (
            topic is None
            or sum(partition.leader >= 0 for partition in topic.partitions.values()) != partitions
        ):
            return False
        ends = self.admin.list_offsets(
            {TopicPartition(name, p): OffsetSpec.latest() for p in range(partitions)}
        )
        return not any(end.exception(60) for end in ends.values())

    def _get_java_command(self, main):
        # The quick compiler alone halves the start-up's CPU time.
        tuning = (
            f"-Xmx{self._heap}",
            "-XX:+UseSerialGC",
            "-XX:TieredStopAtLevel=1",
            "-XX:-UsePerfData",
        )
        logging = (
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
            "-Dorg.slf4j.simpleLogger.log.kafka.server=info",
        )
        return [
            self._java,
            *tuning,
            *logging,
            "-Djava.net.preferIPv4Stack=true",
            "-cp",
            JARS / "*",
            main,
        ]

    def prepare(self):
        keystore = self.directory / "broker.p12"
        keytool = (
            find_program("keytool", hint="it comes with Java"),
            "-keystore",
            keystore,
            "-storepass",
            self.password,
        )
        run_command(
            *keytool,
            "-genkeypair",
            "-keyalg",
            "EC",
            "-dname",
            f"CN={HOST}",
            "-ext",
            f"san=ip:{HOST},dns:localhost",
        )
        run_command(*keytool, "-exportcert", "-rfc", "-file", self.ca_path)

        listeners = f"PLAINTEXT://{self.bootstrap},SASL_SSL://{self.secure_bootstrap}"
        scram = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
        settings = _SETTINGS | {
            "listeners": f"{listeners},CONTROLLER://{self._controller}",
            "advertised.listeners": listeners,
            "listener.security.protocol.map": (
                "PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT"
            ),
            "controller.quorum.voters": f"1@{self._controller}",
            "log.dirs": self.directory / "data",
            "ssl.keystore.location": keystore,
            "ssl.keystore.password": self.password,
            "listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config": scram,
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": scram,
        }
        properties = self.directory / "server.properties"
        properties.write_text(
            "".join(f"{key}={value}\n" for key, value in (settings | self._settings).items())
        )
        users = [
            f"--add-scram=SCRAM-SHA-{bits}=[name={self.user},password={self.password}]"
            for bits in (256, 512)
        ]
        run_command(
            *self._get_java_command("kafka.tools.StorageTool"),
            "format",
            f"--cluster-id={self._cluster_id}",
            "--config",
            properties,
            *users,
        )

    def get_command(self):
        return [*self._get_java_command("kafka.Kafka"), self.directory / "server.properties"]

    def start(self):
        if not self.is_running:
            self._admin = None
            (self.directory / "output.log").write_text("")
        super().start()

    def is_ready(self):
        if "Kafka Server started" not in self.read_log():
            return False
        try:
            return bool(self.admin.list_topics(timeout=2).brokers)
        except KafkaException:
            return False

    def close(self):
        self._admin = None
        super().close()
