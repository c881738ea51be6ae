# Written by `make deploy-files` from deploy/prometheus/prometheus.yaml. Edit that file.
global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files:
- rules.yaml
alerting:
  alertmanagers:
  - static_configs:
    - targets:
      - alertmanager:9093
scrape_configs:
- job_name: stream-psi
  static_configs:
  - targets:
    - stream-psi:9774
