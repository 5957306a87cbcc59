apiVersion: v1
kind: Service
metadata:
  {{- include "calibwatch.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "calibwatch.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 8750, targetPort: http}
