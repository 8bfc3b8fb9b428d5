{{- /* A route's URL is a secret. The findings service reads the file again when it changes, so no pod restarts. */}}
{{- $notify := .Values.notify | default dict }}
{{- $routes := $notify.routes | default list }}
{{- with $notify.webhookUrl }}
{{- $route := dict "name" "default" "url" . }}
{{- with $notify.format }}{{ $_ := set $route "format" . }}{{ end }}
{{- $routes = prepend $routes $route }}
{{- end }}
{{- if $routes }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "muster.metadata" (list . "routes") | nindent 2 }}
type: Opaque
data:
  routes.yaml: {{ dict "routes" $routes | toYaml | b64enc }}
{{- end }}
