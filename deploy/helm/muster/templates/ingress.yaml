{{- $gateway := include "muster.gateway" . | fromYaml }}
{{- $ingress := $gateway.ingress }}
{{- if and $gateway.enabled $ingress.enabled }}
{{- $defaults := dict "nginx.ingress.kubernetes.io/proxy-buffer-size" "32k" }}
{{- if $gateway.tls }}
{{- $_ := set $defaults "nginx.ingress.kubernetes.io/backend-protocol" "HTTPS" }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "muster.metadata" (list . "gateway") | nindent 2 }}
  annotations: {{ mergeOverwrite $defaults ($ingress.annotations | default dict) | toJson }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - hosts: [{{ quote $ingress.host }}]
      {{- with $ingress.tlsSecret }}
      secretName: {{ quote . }}
      {{- end }}
  rules:
    - host: {{ quote $ingress.host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend: {service: {name: {{ include "muster.name" . }}-gateway, port: {number: 7480}}}
{{- end }}
