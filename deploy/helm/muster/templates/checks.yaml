{{- /* What the schema cannot say. This renders nothing. */ -}}
{{- $watch := .Values.watch -}}
{{- if and $watch.namespaceScoped (not $watch.namespaces) -}}
{{- fail "watch.namespaceScoped needs watch.namespaces; name the namespaces to watch" -}}
{{- end -}}
{{- if and $watch.namespaceScoped .Values.manage.machineNamespaces -}}
{{- fail "manage.machineNamespaces needs rights on Nodes; turn watch.namespaceScoped off" -}}
{{- end -}}
{{- if and $watch.namespaceScoped .Values.auth.aggregateRoles -}}
{{- fail "auth.aggregateRoles needs ClusterRoles; turn it or watch.namespaceScoped off" -}}
{{- end -}}
{{- $retried := .Values.manage.retryNamespaces | default list -}}
{{- range concat .Values.manage.namespaces .Values.manage.machineNamespaces $retried -}}
{{- if and $watch.namespaces (not (has . $watch.namespaces)) -}}
{{- fail (printf "%s is managed, so it must be in watch.namespaces too" .) -}}
{{- end -}}
{{- end -}}
{{- if has .Release.Namespace $retried -}}
{{- fail (printf "manage.retryNamespaces cannot hold Muster's own namespace, %s, where a copy could run as any of its accounts" .Release.Namespace) -}}
{{- end -}}
{{- $notify := .Values.notify | default dict -}}
{{- if and (or $notify.routes $notify.webhookUrl) $notify.existingSecret -}}
{{- fail "notify.existingSecret gives all the routes; leave out notify.webhookUrl and notify.routes" -}}
{{- end -}}
{{- if has .Release.Namespace .Values.manage.namespaces -}}
{{- fail (printf "manage.namespaces cannot hold Muster's own namespace, %s, where a build could run as any of its accounts; install Muster in a namespace of its own" .Release.Namespace) -}}
{{- end -}}
{{- if and (eq .Values.tls.mode "secret") (not .Values.tls.secretName) -}}
{{- fail "tls.mode=secret needs tls.secretName" -}}
{{- end -}}
{{- if and .Values.tls.secretName (ne .Values.tls.mode "secret") -}}
{{- fail "tls.secretName is used only with tls.mode=secret; set that too" -}}
{{- end -}}
{{- if ne (eq .Values.tls.mode "cert-manager") (not (empty .Values.tls.issuerRef.name)) -}}
{{- fail "tls.mode=cert-manager and tls.issuerRef.name go together; set both or neither" -}}
{{- end -}}
{{- if and (or .Values.database.migrationUrlKey .Values.database.caSecret) (not .Values.database.existingSecret) -}}
{{- fail "database.migrationUrlKey and database.caSecret are for your own Postgres; set database.existingSecret too" -}}
{{- end -}}
{{- $gateway := include "muster.gateway" . | fromYaml -}}
{{- if and $gateway.ingress.enabled (not $gateway.ingress.host) -}}
{{- fail "gateway.ingress.enabled needs gateway.ingress.host" -}}
{{- end -}}
{{- if and $gateway.ingress.enabled (eq .Values.auth.mode "none") -}}
{{- fail "with auth.mode=none, an Ingress would give all of Muster's rights to whoever reaches it; turn one of them off" -}}
{{- end -}}
{{- if and $gateway.oidc.issuer (not (and $gateway.oidc.clientId $gateway.publicUrl)) -}}
{{- fail "gateway.oidc.issuer needs gateway.oidc.clientId, and gateway.publicUrl or an Ingress" -}}
{{- end -}}
