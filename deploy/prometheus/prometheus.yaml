# prometheus --config.file=deploy/prometheus/prometheus.yaml --web.listen-address=127.0.0.1:9090 \
#   --rules.alert.resend-delay=5m
#
# An alert expires in Alertmanager after four resend delays, so with 5m it outlasts 15 minutes without Prometheus.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - rules.yaml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["127.0.0.1:9093"]

scrape_configs:
  # One job for each install, named stream-psi or stream-psi-SOMETHING. List every replica, not a load balancer.
  - job_name: stream-psi
    static_configs:
      - targets: ["127.0.0.1:9774"]
