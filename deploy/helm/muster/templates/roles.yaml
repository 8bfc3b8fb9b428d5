{{- /* The roles for Muster's callers. Only the viewer is bound, to an account for trying Muster and for `helm test`. */}}
{{- $rules := .Files.Get "files/rules.yaml" | fromYaml }}
{{- include "muster.account" (list . "viewer") }}
automountServiceAccountToken: false
{{- range ternary .Values.watch.namespaces (list "") .Values.watch.namespaceScoped }}
{{- $viewer := dict "root" $ "name" "viewer" "account" "viewer" "namespace" . "rules" $rules.viewer }}
{{- $operator := dict "root" $ "name" "operator" "namespace" . "rules" (concat $rules.viewer $rules.operator) }}
{{- if $.Values.auth.aggregateRoles }}
{{- $_ := set $viewer "labels" (dict "rbac.authorization.k8s.io/aggregate-to-view" "true") }}
{{- $_ := set $operator "labels" (dict "rbac.authorization.k8s.io/aggregate-to-edit" "true") }}
{{- end }}
{{- include "muster.role" $viewer }}
{{- include "muster.role" $operator }}
{{- include "muster.role" (dict "root" $ "name" "worker" "namespace" . "rules" $rules.worker) }}
{{- end }}
