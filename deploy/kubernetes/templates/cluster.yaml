{{- if not .Values.args }}
{{- if and .Values.workers.maximum (gt (int .Values.workers.count) (int .Values.workers.maximum)) }}
{{- fail "workers.count is above workers.maximum" }}
{{- end }}
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: {{ quote .Release.Name }}
spec:
  {{- include "dml.cluster" . | nindent 2 }}
{{- if include "dml.autoscales" . }}
---
apiVersion: kubernetes.dask.org/v1
kind: DaskAutoscaler
metadata:
  name: {{ quote .Release.Name }}
spec:
  cluster: {{ quote .Release.Name }}
  minimum: {{ int .Values.workers.count }}
  maximum: {{ int .Values.workers.maximum }}
{{- end }}
{{- end }}
