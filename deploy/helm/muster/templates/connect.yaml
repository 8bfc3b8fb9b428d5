{{- /*
What the muster command needs to reach the services from outside the cluster. Nobody is bound to either role.
The second is for a kubeconfig that has only a client certificate, and lets its user read all that the viewer may.
*/}}
{{- $find := dict "apiGroups" (list "") "resources" (list "pods") "verbs" (list "list") }}
{{- $forward := dict "apiGroups" (list "") "resources" (list "pods/portforward") "verbs" (list "create" "get") }}
{{- $viewer := list (printf "%s-viewer" (include "muster.name" .)) }}
{{- $token := dict "apiGroups" (list "") "resources" (list "serviceaccounts/token") "resourceNames" $viewer "verbs" (list "create") }}
{{- include "muster.role" (dict "root" . "name" "connect" "namespace" .Release.Namespace "rules" (list $find $forward)) }}
{{- include "muster.role" (dict "root" . "name" "connect-as-viewer" "namespace" .Release.Namespace "rules" (list $find $forward $token)) }}
