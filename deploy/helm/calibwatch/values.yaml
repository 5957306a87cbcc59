image:
  # Required. No image is published: build deploy/Dockerfile and push it to your own registry.
  repository: ""
  # The chart's appVersion when empty.
  tag: ""
  pullSecrets: []

# More than one needs store.kind: redis.
replicas: 1

store:
  # sqlite keeps the state on a volume; redis keeps it in a Redis or Redis Cluster that you run.
  kind: sqlite
  # For redis, unless existingSecret holds it.
  url: ""
  volume:
    size: 10Gi
    storageClass: ""

# A Secret with the keys read-token, ingest-token, admin-token and, for redis, store-url.
existingSecret: ""
# Or have the chart make that Secret. All three must differ, and have 16 characters or more.
tokens:
  read: ""
  ingest: ""
  admin: ""

# The TOML config, as text: --set-file config=calibwatch.toml
config: ""
# More variables for the container, such as CALIBWATCH_KAFKA__OPTIONS__SASL_PASSWORD from a Secret.
env: []
# More files for the container, such as the CA of a Redis that uses TLS.
volumes: []
volumeMounts: []

resources:
  requests: {cpu: "1", memory: 1Gi}
  limits: {cpu: "2", memory: 4Gi}
nodeSelector: {}
tolerations: []

# A ServiceMonitor and the alert rules. Both need the Prometheus Operator.
monitoring:
  enabled: false
  # What your Prometheus selects them by, such as {release: kube-prometheus-stack}.
  labels: {}
