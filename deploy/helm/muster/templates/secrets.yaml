{{- /* Each generated Secret is rendered empty, and a Job fills it once. */}}
{{- $name := include "muster.name" . }}
{{- $generated := dict }}
{{- if eq .Values.tls.mode "generate" }}
{{- $_ := set $generated "tls" (list "--hosts" (include "muster.tlsHosts" .) "--passwords" "hash-key") }}
{{- end }}
{{- if not .Values.database.existingSecret }}
{{- $_ := set $generated "postgres" (list "--hosts" (include "muster.host" (list . "postgres")) "--passwords" "password,owner-password") }}
{{- end }}

{{- define "muster.generatorPod" }}
{{- $root := first . -}}
metadata:
  {{- include "muster.podMetadata" (list $root "secrets") | nindent 2 }}
spec:
  serviceAccountName: {{ include "muster.name" $root }}-secrets
  restartPolicy: OnFailure
  {{- include "muster.placement" $root | nindent 2 }}
  {{- include "muster.podSecurity" $root.Values.pod.securityContext | nindent 2 }}
  containers:
    {{- range $secret, $flags := last . }}
    - name: {{ $secret }}
      args: {{ concat (list "generate-secret" (printf "%s-%s" (include "muster.name" $root) $secret) "--namespace" $root.Release.Namespace) $flags | toJson }}
      {{- include "muster.container" $root | nindent 6 }}
      {{- include "muster.smallResources" . | nindent 6 }}
    {{- end }}
{{- end }}

{{- if $generated }}
{{- $secrets := list }}
{{- range $secret, $_ := $generated }}
{{- $secrets = append $secrets (printf "%s-%s" $name $secret) }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "muster.metadata" (list $ $secret) | nindent 2 }}
type: Opaque
{{- end }}
{{- include "muster.account" (list . "secrets") }}
{{- $rule := dict "apiGroups" (list "") "resources" (list "secrets") "resourceNames" $secrets "verbs" (list "get" "update") }}
{{- include "muster.role" (dict "root" . "name" "secrets" "account" "secrets" "namespace" .Release.Namespace "rules" (list $rule)) }}
{{- $pod := include "muster.generatorPod" (list . $generated) }}
---
apiVersion: batch/v1
kind: Job
metadata:
  # A Job cannot be changed, so one that differs has another name.
  name: {{ $name }}-secrets-{{ sha256sum $pod | trunc 8 }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "muster.labels" (list . "secrets") | nindent 4 }}
  annotations: {muster.dev/ignore: "true"}
spec:
  backoffLimit: 100
  template:
    {{- $pod | nindent 4 }}
{{- end }}

{{- if eq .Values.tls.mode "cert-manager" }}
{{- $names := list }}
{{- $addresses := list }}
{{- range include "muster.tlsHosts" . | splitList "," }}
{{- if regexMatch "^[0-9.]+$|:" . }}{{ $addresses = append $addresses . }}{{ else }}{{ $names = append $names . }}{{ end }}
{{- end }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "muster.metadata" (list . "tls") | nindent 2 }}
spec:
  secretName: {{ include "muster.tlsSecret" . }}
  issuerRef: {{ toJson .Values.tls.issuerRef }}
  dnsNames: {{ toJson $names }}
  {{- with $addresses }}
  ipAddresses: {{ toJson . }}
  {{- end }}
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
{{- end }}
