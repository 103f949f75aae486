{{- $orchestrator := .Values.orchestrator }}
{{- if $orchestrator.enabled }}
{{- $name := include "orkas.orchestrator.name" . }}
{{- $unshared := include "orkas.orchestrator.unshared" . }}
{{- if and (gt (int $orchestrator.replicas) 1) $unshared }}
  {{- fail (printf "more than one orchestrator replica needs, under orchestrator.config: %s; or each would keep runs or memories that the others lack" $unshared) }}
{{- end }}
{{- $image := merge (deepCopy $orchestrator.image) .Values.gateway.image }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "orkas.orchestrator.metadata" (list . "" dict) | nindent 2 }}
spec:
  replicas: {{ $orchestrator.replicas }}
  strategy:
    {{- if $unshared }}
    {{- /* One daemon holds a data folder at a time. */}}
    type: Recreate
    {{- else }}
    type: RollingUpdate
    rollingUpdate: { maxUnavailable: 0, maxSurge: 25% }
    {{- end }}
  selector:
    matchLabels: {{- include "orkas.orchestrator.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "orkas.orchestrator.labels" . | fromYaml) $orchestrator.podLabels | toYaml | nindent 8 }}
      annotations:
        checksum/restart: {{ include "orkas.orchestrator.restartChecksum" . | quote }}
        {{- with $orchestrator.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add $orchestrator.shutdown.timeoutSeconds 20 }}
      securityContext: {{- toYaml $orchestrator.podSecurityContext | nindent 8 }}
      containers:
        - name: orkas
          image: {{ printf "%s:%s" $image.repository ($image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ $image.pullPolicy }}
          command: [orkas]
          args: [serve]
          env:
            {{- /* Variables rather than flags, so that the other commands work under `kubectl exec`. */}}
            - { name: ORKAS_ORCHESTRATOR_CONFIG, value: /etc/orkas/config/orkas.yaml }
            - { name: ORKAS_ORCHESTRATOR_DATA, value: /var/lib/orkas/orchestrator }
            - { name: ORKAS_ORCHESTRATOR_LISTEN, value: "{{ ternary "[::]" "0.0.0.0" (eq $orchestrator.bindAddress "::") }}:{{ $orchestrator.port }}" }
            - { name: ORKAS_ORCHESTRATOR_SHUTDOWN_TIMEOUT, value: "{{ int $orchestrator.shutdown.timeoutSeconds }}s" }
            - { name: ORKAS_URL, value: "http://127.0.0.1:{{ $orchestrator.port }}" }
            {{- with $orchestrator.env }}{{ toYaml . | nindent 12 }}{{ end }}
          {{- with $orchestrator.existingSecrets }}
          envFrom:
            {{- range . }}
            - secretRef: { name: {{ quote . }} }
            {{- end }}
          {{- end }}
          ports:
            - { name: orkas, containerPort: {{ $orchestrator.port }} }
          startupProbe:
            httpGet: { path: /healthz, port: {{ $orchestrator.port }} }
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: { path: /readyz, port: {{ $orchestrator.port }} }
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: { path: /healthz, port: {{ $orchestrator.port }} }
            periodSeconds: 10
            timeoutSeconds: 5
          {{- if not $unshared }}
          {{- /* A stopping replica serves on while the cluster stops sending it requests. */}}
          lifecycle:
            preStop: { exec: { command: [sleep, "5"] } }
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{- toYaml $orchestrator.resources | nindent 12 }}
          securityContext: {{- toYaml $orchestrator.securityContext | nindent 12 }}
          volumeMounts:
            - { name: config, mountPath: /etc/orkas/config, readOnly: true }
            - { name: data, mountPath: /var/lib/orkas }
            - { name: tmp, mountPath: /tmp }
            {{- if $orchestrator.flows }}
            - { name: flows, mountPath: /etc/orkas/flows, readOnly: true }
            {{- end }}
            {{- with $orchestrator.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: config
          configMap: { name: {{ $name }} }
        - name: data
          {{- if $unshared }}
          persistentVolumeClaim: { claimName: {{ $orchestrator.persistence.existingClaim | default $name | quote }} }
          {{- else }}
          emptyDir: {}
          {{- end }}
        - name: tmp
          emptyDir: {}
        {{- if $orchestrator.flows }}
        - name: flows
          configMap: { name: {{ $name }}-flows }
        {{- end }}
        {{- with $orchestrator.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- include "orkas.placement" (list $orchestrator (include "orkas.orchestrator.selector" .)) | trim | nindent 6 }}
{{- end }}
