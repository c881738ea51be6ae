# The whole chain on simulated traffic: docker compose -f deploy/compose.yaml up --build
# Nothing here asks for a password, so every port is published on loopback only.
name: stream-psi

x-stream-psi: &stream-psi
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-kafka: &kafka
  image: apache/kafka:4.1.0

services:
  kafka:
    <<: *kafka
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INTERNAL://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INTERNAL:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_HEAP_OPTS: -Xmx512m
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 10s
      timeout: 20s
      retries: 12
    restart: unless-stopped

  create-topic:
    <<: *kafka
    entrypoint: [/opt/kafka/bin/kafka-topics.sh]
    command:
      - --bootstrap-server=kafka:19092
      - --create
      - --if-not-exists
      - --topic=credit
      - --partitions=4
      - --config=retention.ms=3600000
      - --config=segment.ms=600000
    depends_on:
      kafka: {condition: service_healthy}

  write-files:
    <<: *stream-psi
    command: [demo, --write-files, /etc/stream-psi]
    volumes: ["config:/etc/stream-psi"]
    healthcheck: {disable: true}

  traffic:
    <<: *stream-psi
    command: [demo, --bootstrap-servers, "kafka:19092", --feed-only]
    healthcheck: {disable: true}
    depends_on:
      create-topic: {condition: service_completed_successfully}
    restart: unless-stopped

  stream-psi:
    <<: *stream-psi
    environment:
      STREAM_PSI_KAFKA__BOOTSTRAP_SERVERS: kafka:19092
      STREAM_PSI_STORE__URL: sqlite:////var/lib/stream-psi/stream-psi.db
      STREAM_PSI_HTTP__PUBLIC_URL: http://127.0.0.1:9774
    ports: ["127.0.0.1:9774:9774"]
    volumes: ["config:/etc/stream-psi:ro", "store:/var/lib/stream-psi"]
    depends_on:
      create-topic: {condition: service_completed_successfully}
      write-files: {condition: service_completed_successfully}
    stop_grace_period: 30s
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yaml
      - --storage.tsdb.path=/prometheus
      - --rules.alert.resend-delay=5m
      - --web.external-url=http://127.0.0.1:9090
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./compose/prometheus.yaml:/etc/prometheus/prometheus.yaml:ro
      - ./prometheus/rules.yaml:/etc/prometheus/rules.yaml:ro
      - prometheus:/prometheus
    restart: unless-stopped

  alertmanager:
    image: prom/alertmanager:v0.28.1
    command:
      - --config.file=/etc/alertmanager/alertmanager.yaml
      - --storage.path=/alertmanager
      - --web.external-url=http://127.0.0.1:9093
      - --cluster.listen-address=
    ports: ["127.0.0.1:9093:9093"]
    volumes: ["./alertmanager:/etc/alertmanager:ro", "alertmanager:/alertmanager"]
    restart: unless-stopped

  # Stands in for the pager: docker compose -f deploy/compose.yaml logs -f notifications
  notifications:
    <<: *stream-psi
    entrypoint: [python, /print_notifications.py]
    network_mode: service:alertmanager
    volumes: ["./alertmanager/print_notifications.py:/print_notifications.py:ro"]
    healthcheck: {disable: true}
    stop_signal: SIGINT
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      PROMETHEUS_URL: http://prometheus:9090
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/fleet.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
    restart: unless-stopped

volumes:
  kafka: {}
  config: {}
  store: {}
  prometheus: {}
  alertmanager: {}
