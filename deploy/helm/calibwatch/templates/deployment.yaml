{{- $sqlite := eq .Values.store.kind "sqlite" }}
{{- if and $sqlite (gt (int .Values.replicas) 1) }}
{{- fail "SQLite serves one replica: for more, set store.kind=redis" }}
{{- end }}
{{- if and $sqlite .Values.store.url }}
{{- fail "store.url is for Redis: set store.kind=redis too" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "calibwatch.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    {{- if $sqlite }}
    type: Recreate
    {{- else }}
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
    {{- end }}
  selector:
    matchLabels:
      {{- include "calibwatch.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "calibwatch.selector" . | nindent 8 }}
      annotations:
        checksum/settings: {{ list .Values.config .Values.tokens .Values.store.url | toJson | sha256sum | quote }}
    spec:
      # A Service named calibwatch would otherwise set CALIBWATCH_PORT=tcp://... in the pod.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "calibwatch.selector" . | nindent 14 }}
      containers:
        - name: calibwatch
          {{- $repository := required "set image.repository to where you pushed the image" .Values.image.repository }}
          image: {{ printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          args: [serve, --config, /etc/calibwatch/calibwatch.toml]
          ports:
            - {name: http, containerPort: 8750}
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - name: CALIBWATCH_ADVERTISE_URL
              value: http://$(POD_IP):8750
            - name: CALIBWATCH_STORE
              {{- if $sqlite }}
              value: sqlite:////data/calibwatch.db
              {{- else }}
              valueFrom:
                secretKeyRef: {name: {{ include "calibwatch.secret" . | quote }}, key: store-url}
              {{- end }}
            {{- range list "read" "ingest" "admin" }}
            - name: CALIBWATCH_{{ upper . }}_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ include "calibwatch.secret" $ | quote }}, key: {{ . }}-token}
            {{- end }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          # A new pod gets no traffic until it has been ready once, so a rollout with a bad store stops.
          startupProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 720
          # Not /readyz: when the shared store is down, that fails on every pod at once, and the Service
          # would stop serving calibrators too. Writes are refused with Retry-After either way.
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # Time for the Service to stop sending requests here.
            preStop:
              exec: {command: [sleep, "5"]}
          resources: {{ toJson .Values.resources }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/calibwatch, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- if $sqlite }}
            - {name: data, mountPath: /data}
            {{- end }}
            {{- with .Values.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ include "calibwatch.name" . }}}
        - name: tmp
          emptyDir: {}
        {{- if $sqlite }}
        - name: data
          persistentVolumeClaim: {claimName: {{ include "calibwatch.name" . }}}
        {{- end }}
        {{- with .Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
