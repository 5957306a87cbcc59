{{- define "calibwatch.name" -}}
{{- if contains "calibwatch" .Release.Name }}{{ .Release.Name }}
{{- else }}{{ .Release.Name | trunc 52 | trimSuffix "-" }}-calibwatch{{ end }}
{{- end }}

{{- define "calibwatch.secret" -}}
{{ .Values.existingSecret | default (include "calibwatch.name" .) }}
{{- end }}

{{- define "calibwatch.selector" -}}
app.kubernetes.io/name: calibwatch
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "calibwatch.metadata" -}}
name: {{ include "calibwatch.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "calibwatch.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}
