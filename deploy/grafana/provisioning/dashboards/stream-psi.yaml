apiVersion: 1
providers:
  - name: stream-psi
    folder: stream-psi
    type: file
    options:
      path: /etc/grafana/dashboards
