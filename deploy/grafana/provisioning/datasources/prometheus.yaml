apiVersion: 1
datasources:
  - name: Prometheus
    uid: prometheus
    type: prometheus
    access: proxy
    url: $PROMETHEUS_URL  # From Grafana's environment.
    isDefault: true
    jsonData:
      timeInterval: 15s  # The scrape interval.
