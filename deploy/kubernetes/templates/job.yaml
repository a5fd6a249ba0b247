{{- if .Values.args }}
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: {{ quote .Release.Name }}
spec:
  job:
    spec:
      restartPolicy: Never
      {{- include "dml.pod" . | nindent 6 }}
      # dml plans for the workers that it finds, and their nodes may take minutes to appear.
      initContainers:
        - name: wait-for-workers
          command:
            - python
            - -Pc
            - |
              from distributed import Client
              seconds = {{ int .Values.workers.waitSeconds }}
              with Client(timeout=seconds) as client:
                  client.wait_for_workers({{ int .Values.workers.count }}, timeout=seconds)
          {{- include "dml.container" (list . "job") | nindent 10 }}
      containers:
        - name: dml
          command: [dml]
          {{- /* Kubernetes expands $(NAME) and $$ in arguments. */}}
          args: {{ toJson .Values.args | replace "$" "$$" }}
          {{- include "dml.container" (list . "job") | nindent 10 }}
  cluster:
    spec:
      {{- include "dml.cluster" . | nindent 6 }}
{{- end }}
