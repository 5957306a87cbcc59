{{- if .Values.monitoring.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "calibwatch.metadata" . | nindent 2 }}
    {{- with .Values.monitoring.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "calibwatch.selector" . | nindent 6 }}
  endpoints:
    - port: http
      interval: 15s
      authorization:
        credentials: {name: {{ include "calibwatch.secret" . | quote }}, key: read-token}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "calibwatch.metadata" . | nindent 2 }}
    {{- with .Values.monitoring.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  {{- /* Narrowed to this release, so that its absence is noticed while another release is up. */}}
  {{- $own := printf "job=%q, namespace=%q" (include "calibwatch.name" .) .Release.Namespace }}
  {{- .Files.Get "files/alerts.yml" | replace "job=~\".*calibwatch.*\"" $own | nindent 2 }}
{{- end }}
