apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: stream-psi
  labels: {app.kubernetes.io/name: stream-psi}
spec:
  jobLabel: app.kubernetes.io/name  # The rules look for a job whose name starts with stream-psi.
  selector:
    matchLabels: {app.kubernetes.io/name: stream-psi}
  endpoints:
    - port: http
      path: /metrics
      interval: 15s
