apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stream-psi
  labels: {app.kubernetes.io/name: stream-psi}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow  # A broker outage must not block a node's drain.
  selector:
    matchLabels: {app.kubernetes.io/name: stream-psi}
