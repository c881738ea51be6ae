apiVersion: v1
kind: Service
metadata:
  name: stream-psi
  labels: {app.kubernetes.io/name: stream-psi}
spec:
  selector: {app.kubernetes.io/name: stream-psi}
  # Every replica is unready while the broker is unreachable, which is when the metrics, status UI and runbook are needed.
  publishNotReadyAddresses: true
  ports:
    - {name: http, port: 9774, targetPort: http}
