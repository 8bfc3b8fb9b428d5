{{/*
A role, and its binding to one of the chart's accounts. Takes a dict of root, name, rules, namespace (empty for the whole
cluster), and optionally account and labels.
*/}}
{{- define "muster.role" }}
{{- $kind := empty .namespace | ternary "ClusterRole" "Role" }}
{{- $metadata := dict "name" (printf "%s-%s" (include "muster.name" .root) .name) }}
{{- $_ := set $metadata "labels" (include "muster.labels" (list .root "") | fromYaml | merge (.labels | default dict)) }}
{{- with .namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- toYaml .rules | nindent 2 }}
{{- if .account }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $metadata.name }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "muster.name" .root }}-{{ .account }}, namespace: {{ .root.Release.Namespace | quote }}}
{{- end }}
{{- end }}

{{- define "muster.account" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "muster.metadata" . | nindent 2 }}
{{- end }}
