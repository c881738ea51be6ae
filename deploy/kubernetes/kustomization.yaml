# The service and its Prometheus Operator objects, without a config or baseline. example/ adds those.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - base
  - monitoring
