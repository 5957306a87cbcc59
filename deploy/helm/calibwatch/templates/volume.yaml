{{- if eq .Values.store.kind "sqlite" }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "calibwatch.metadata" . | nindent 2 }}
  annotations:
    # It holds the only copy of the state, so it outlives an uninstall or a move to Redis.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.store.volume.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote .Values.store.volume.size }}}
{{- end }}
