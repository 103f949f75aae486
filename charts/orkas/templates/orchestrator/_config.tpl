{{/* The orchestrator's file. It is JSON, in which a ${NAME} is quoted, so a secret of digits stays text. */}}
{{- define "orkas.orchestrator.config" -}}
{{- $config := deepCopy .Values.orchestrator.config -}}
{{- if not $config.tokens -}}
  {{- fail "orchestrator.config needs `tokens`, or anyone who reaches the pod could use its tools" -}}
{{- end -}}
{{- range $key, $owner := dict "listen" "port" "data" "persistence" -}}
  {{- if hasKey ($config.server | default dict) $key -}}
    {{- fail (printf "the chart sets orchestrator.config.server.%s itself; use orchestrator.%s" $key $owner) -}}
  {{- end -}}
{{- end -}}
{{- if not ($config.gateway).url -}}
  {{- if ne .Values.gateway.mode "service" -}}
    {{- fail "with gateway.mode: sidecar there is no gateway to share; set orchestrator.config.gateway.url" -}}
  {{- end -}}
  {{- $_ := set $config "gateway" (set ($config.gateway | default dict) "url" (include "orkas.gateway.url" .)) -}}
{{- end -}}
{{- if .Values.orchestrator.flows -}}
  {{- $_ := set $config "flows" (append ($config.flows | default list) "/etc/orkas/flows") -}}
{{- end -}}
{{- toPrettyJson $config -}}
{{- end -}}

{{/* Changes with the settings that the daemon reads only at its start. It reloads the others in place. */}}
{{- define "orkas.orchestrator.restartChecksum" -}}
{{- $config := include "orkas.orchestrator.config" . | fromJson -}}
{{- list $config.server $config.memory (omit ($config.runs | default dict) "max_bytes") (omit $config.gateway "key") | toJson | sha256sum -}}
{{- end -}}

{{/* The settings without which some state stays in the pod. Empty if all of it is shared. */}}
{{- define "orkas.orchestrator.unshared" -}}
{{- $config := .Values.orchestrator.config -}}
{{- /* What a variable holds cannot be known here. */ -}}
{{- $bucket := "^(s3://|\\$\\{)" -}}
{{- $settings := dict
  "runs.temporal" ($config.runs).temporal
  "runs.store on S3" (regexMatch $bucket (($config.runs).store | default ""))
  "memory.postgres" ($config.memory).postgres
  "memory.permanent on S3" (regexMatch $bucket (($config.memory).permanent | default ""))
  "memory.short_term.redis" (($config.memory).short_term).redis -}}
{{- $lacking := list -}}
{{- range $name, $isSet := $settings -}}
  {{- if not $isSet }}{{ $lacking = append $lacking $name }}{{ end -}}
{{- end -}}
{{- join ", " $lacking -}}
{{- end -}}
