{{- $labels := include "muster.labels" (list . "") | fromYaml }}
{{- $localPages := "http://127.0.0.1:7480" }}
{{- $pages := (include "muster.gateway" . | fromYaml).publicUrl | default $localPages | trimSuffix "/" }}
{{- if .Values.prometheusRule.enabled }}
{{- $running := list }}
{{- range $service, $_ := include "muster.services" . | fromYaml }}
{{- $own := include "muster.serviceValues" (list $ $service) | fromYaml }}
{{- if not (and (hasKey $own "replicas") (eq (int $own.replicas) 0)) }}{{ $running = append $running $service }}{{ end }}
{{- end }}
{{- $group := first (.Files.Get "files/alerts.yaml" | fromYaml).groups }}
{{- $rules := list }}
{{- range $group.rules }}
{{- $_ := set . "expr" (replace `muster_cluster="default"` (printf "muster_cluster=%q" $.Values.cluster) .expr) }}
{{- with .annotations }}
{{- $_ := set . "runbook_url" (replace "docs/runbooks.md" $.Values.prometheusRule.runbookUrl .runbook_url) }}
{{- if .page_url }}{{ $_ := set . "page_url" (replace $localPages $pages .page_url) }}{{ end }}
{{- end }}
{{- $component := dig "labels" "component" "" . }}
{{- if or (not $component) (has $component $running) }}{{ $rules = append $rules . }}{{ end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "muster.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ merge (dict) $labels .Values.prometheusRule.labels | toJson }}
spec:
  groups:
    {{- set $group "rules" $rules | list | toYaml | nindent 4 }}
{{- end }}
{{- if .Values.dashboards.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "muster.name" . }}-dashboards
  namespace: {{ .Values.dashboards.namespace | default .Release.Namespace | quote }}
  labels: {{ merge (dict) $labels .Values.dashboards.labels | toJson }}
  {{- with .Values.dashboards.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
data:
  {{- (.Files.Glob "files/dashboards/*.json").AsConfig | replace $localPages $pages | nindent 2 }}
{{- end }}
