{{- if not .Values.tls.secret }}
{{- $name := include "dml.tlsSecret" . }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ quote $name }}
type: kubernetes.io/tls
data:
  {{- /* An upgrade keeps the key, since running Pods would refuse new ones that had another. */}}
  {{- with lookup "v1" "Secret" .Release.Namespace $name }}
  {{- toYaml .data | nindent 2 }}
  {{- else }}
  {{- /* The authority's own key is not kept, so it signs nothing else. */}}
  {{- $authority := genCA "dml-authority" 3650 }}
  {{- $member := genSignedCert "dml" nil nil 3650 $authority }}
  ca.crt: {{ b64enc $authority.Cert }}
  tls.crt: {{ b64enc $member.Cert }}
  tls.key: {{ b64enc $member.Key }}
  {{- end }}
{{- end }}
