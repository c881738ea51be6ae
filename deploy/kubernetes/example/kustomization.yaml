# Copy this directory beside itself, add your baseline.json, and edit config.yaml and the image.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: stream-psi
resources:
  - ../base
  - ../monitoring
images:
  - {name: stream-psi, newName: registry.example.com/stream-psi, newTag: 0.1.0}
# The ConfigMap's name holds a hash of these files, so a change to either rolls the pods.
configMapGenerator:
  - name: stream-psi
    files: [config.yaml, baseline.json]
