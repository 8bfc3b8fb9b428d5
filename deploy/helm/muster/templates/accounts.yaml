{{- $rules := .Files.Get "files/rules.yaml" | fromYaml }}
{{- $watch := .Values.watch }}
{{- $services := include "muster.services" . | fromYaml }}
{{- $identity := include "muster.identityNamespace" . }}
{{- $identify := list (dict "apiGroups" (list "") "resources" (list "namespaces") "resourceNames" (list $identity) "verbs" (list "get")) }}

{{- range $service, $_ := $services }}
{{- include "muster.account" (list $ $service) }}
{{- $managed := include "muster.managed" (list $ $service) | splitList "," | compact }}
{{- if and (hasKey $rules.managed $service) (or $managed (eq $service "kube-watcher")) }}
{{- /* A namespace counts as being in itself, so a Role is enough to get it. */}}
{{- $where := ternary $identity "" $watch.namespaceScoped }}
{{- include "muster.role" (dict "root" $ "name" (printf "%s-identify" $service) "account" $service "namespace" $where "rules" $identify) }}
{{- range $managed }}
{{- include "muster.role" (dict "root" $ "name" (printf "%s-manage" $service) "account" $service "namespace" . "rules" (get $rules.managed $service)) }}
{{- end }}
{{- end }}
{{- end }}

{{- range $watch.namespaces | default (list "") }}
{{- $watched := ternary list $rules.watchMachines $watch.namespaceScoped | concat $rules.watch }}
{{- include "muster.role" (dict "root" $ "name" "kube-watcher" "account" "kube-watcher" "namespace" . "rules" $watched) }}
{{- end }}
{{- if not $watch.namespaceScoped }}
{{- include "muster.role" (dict "root" . "name" "kube-watcher-nodes" "account" "kube-watcher" "namespace" "" "rules" $rules.watchNodes) }}
{{- end }}
{{- if .Values.manage.machineNamespaces }}
{{- include "muster.role" (dict "root" . "name" "machine-health-drain" "account" "machine-health" "namespace" "" "rules" $rules.drain) }}
{{- end }}

{{- if and (eq .Values.auth.mode "kubernetes") .Values.auth.bindDelegator }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "muster.name" . }}-{{ .Release.Namespace }}-auth-delegator
  labels:
    {{- include "muster.labels" (list . "") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:auth-delegator"}
subjects:
  {{- range $service, $ports := $services }}
  {{- if $ports.grpc }}
  - {kind: ServiceAccount, name: {{ include "muster.name" $ }}-{{ $service }}, namespace: {{ $.Release.Namespace | quote }}}
  {{- end }}
  {{- end }}
{{- end }}
