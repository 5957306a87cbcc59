apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "calibwatch.metadata" . | nindent 2 }}
data:
  calibwatch.toml: {{ toJson .Values.config }}
