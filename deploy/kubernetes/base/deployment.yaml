apiVersion: apps/v1
kind: Deployment
metadata:
  name: stream-psi
  labels: {app.kubernetes.io/name: stream-psi}
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: stream-psi}
  template:
    metadata:
      labels: {app.kubernetes.io/name: stream-psi}
    spec:
      # It finds the broker and the store by name, and needs no variables for other Services.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: stream-psi}
      containers:
        - name: stream-psi
          image: stream-psi:0.1.0
          args: [run, --config, /etc/stream-psi/config.yaml]
          env:
            - {name: STREAM_PSI_SECRETS_DIR, value: /run/secrets/stream-psi}
          ports:
            - {name: http, containerPort: 9774}
          startupProbe:
            httpGet: {path: /-/healthy, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /-/healthy, port: http}
            periodSeconds: 15
            timeoutSeconds: 10
            failureThreshold: 4
          readinessProbe:
            httpGet: {path: /-/ready, port: http}
            periodSeconds: 10
            timeoutSeconds: 10
          resources:
            requests: {cpu: 250m, memory: 384Mi}
            limits: {cpu: "2", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/stream-psi, readOnly: true}
            - {name: secrets, mountPath: /run/secrets/stream-psi, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: stream-psi}
        # One key for each setting. STREAM_PSI_STORE__URL must name the PostgreSQL database that the replicas share.
        - name: secrets
          secret: {secretName: stream-psi, defaultMode: 288}  # 0440
        - name: tmp
          emptyDir: {sizeLimit: 64Mi}
