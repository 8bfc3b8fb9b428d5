{{- if .Values.networkPolicy.enabled }}
{{- $policy := .Values.networkPolicy }}
{{- $services := include "muster.services" . | fromYaml }}
{{- $peers := dict }}
{{- range $service, $_ := $services }}
{{- $_ := set $peers $service (dict "podSelector" (dict "matchLabels" (include "muster.selector" (list $ $service) | fromYaml))) }}
{{- end }}
{{- $test := dict "podSelector" (dict "matchLabels" (include "muster.selector" (list . "test") | fromYaml)) }}

{{- /* For each component, who may reach which port. No peers means anyone. */}}
{{- $ingress := dict }}
{{- range $service, $ports := $services }}
{{- $rules := list (list $ports.admin $policy.scrapers) }}
{{- if $ports.public }}
{{- $callers := concat $policy.clients (list $test) (pick $peers "gateway" | values) }}
{{- $rules = append $rules (list $ports.grpc (empty $policy.clients | ternary list $callers)) }}
{{- else if $ports.web }}
{{- $rules = append $rules (list $ports.web $policy.clients) }}
{{- else if $ports.grpc }}
{{- $own := list }}
{{- range omit $peers "gateway" }}{{ $own = append $own . }}{{ end }}
{{- $rules = append $rules (list $ports.grpc $own) }}
{{- end }}
{{- $_ := set $ingress $service $rules }}
{{- end }}
{{- if not .Values.database.existingSecret }}
{{- $_ := set $ingress "postgres" (list (list 5432 (append $policy.databaseClients (get $peers "state-store")))) }}
{{- end }}

{{- range $component, $rules := $ingress }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "muster.metadata" (list $ $component) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "muster.selector" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- range $rules }}
    - ports: [{port: {{ first . }}, protocol: TCP}]
      {{- with last . }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
{{- end }}
{{- end }}
