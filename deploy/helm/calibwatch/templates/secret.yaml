{{- if not .Values.existingSecret }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "calibwatch.metadata" . | nindent 2 }}
data:
  {{- range $role, $token := .Values.tokens }}
  {{- if lt (len $token) 16 }}
  {{- fail (printf "set existingSecret, or tokens.%s to 16 characters or more" $role) }}
  {{- end }}
  {{ $role }}-token: {{ b64enc $token | quote }}
  {{- end }}
  {{- if lt (values .Values.tokens | uniq | len) 3 }}
  {{- fail "the three tokens must differ" }}
  {{- end }}
  {{- if eq .Values.store.kind "redis" }}
  store-url: {{ required "set existingSecret, or store.url to your Redis" .Values.store.url | b64enc | quote }}
  {{- end }}
{{- end }}
