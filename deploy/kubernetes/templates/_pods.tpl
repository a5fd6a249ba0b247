{{/* Workers read each other's scratch files, so a Pod's own disk will not do. */}}
{{- define "dml.scratch" -}}
{{- $volume := clean .Values.volume.mountPath -}}
{{- $scratch := .Values.scratch | default (printf "%s/scratch" $volume) -}}
{{- $onVolume := and .Values.volume.claim (hasPrefix (printf "%s/" $volume) (printf "%s/" (clean $scratch))) -}}
{{- if not (or $onVolume (contains "://" $scratch)) -}}
{{- fail "Every Pod must see the scratch space: set scratch to a URL, or set volume.claim and keep scratch under volume.mountPath" -}}
{{- end -}}
{{- $scratch -}}
{{- end }}

{{/* Not empty if the operator is to grow and shrink the cluster. */}}
{{- define "dml.autoscales" -}}
{{- if and (not .Values.args) (gt (int .Values.workers.maximum) (int .Values.workers.count)) -}}
{{- if not .Values.tls.allowPlainAutoscaler -}}
{{- fail "The Dask operator cannot use TLS, so it scales a cluster through plain HTTP, where anyone who reaches the scheduler can retire workers. Set tls.allowPlainAutoscaler to true, or leave out workers.maximum" -}}
{{- end -}}
true
{{- end -}}
{{- end }}

{{- define "dml.tlsSecret" -}}
{{- .Values.tls.secret | default (printf "%s-tls" .Release.Name) -}}
{{- end }}

{{/* What all Pods share. */}}
{{- define "dml.pod" -}}
automountServiceAccountToken: false
# Dask would take the variables of a Service named dask-* for settings.
enableServiceLinks: false
{{- with .Values.imagePullSecret }}
imagePullSecrets: [{name: {{ quote . }}}]
{{- end }}
securityContext:
  runAsNonRoot: true
  runAsUser: {{ int .Values.user }}
  runAsGroup: {{ int .Values.group }}
  seccompProfile: {type: RuntimeDefault}
volumes:
  - {name: spill, emptyDir: {}}
  - {name: tls, secret: {secretName: {{ include "dml.tlsSecret" . | quote }}}}
  {{- with .Values.volume.claim }}
  - {name: shared, persistentVolumeClaim: {claimName: {{ quote . }}}}
  {{- end }}
{{- end }}

{{/* What all containers share. Takes the chart's context and a key of `pods`. */}}
{{- define "dml.container" -}}
{{- $role := last . -}}
{{- with first . -}}
{{- $size := get .Values.pods $role -}}
{{- /* BLAS would count the node's cores. A worker already runs one task on each of its own. */ -}}
{{- $threads := eq $role "worker" | ternary 1 $size.cpus | toString -}}
{{- $env := dict
  "DASK_SCHEDULER_ADDRESS" (printf "tls://%s-scheduler.%s.svc:8786" .Release.Name .Release.Namespace)
  "DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION" "True"
  "DASK_DISTRIBUTED__COMM__TLS__CA_FILE" "/run/dml-tls/ca.crt"
  "DASK_DML__SCRATCH" (include "dml.scratch" .)
  "OMP_NUM_THREADS" $threads
  "OPENBLAS_NUM_THREADS" $threads
  "HOME" "/var/tmp"
  "TMPDIR" "/var/tmp"
-}}
{{- range list "CLIENT" "SCHEDULER" "WORKER" -}}
{{- $_ := set $env (printf "DASK_DISTRIBUTED__COMM__TLS__%s__CERT" .) "/run/dml-tls/tls.crt" -}}
{{- $_ := set $env (printf "DASK_DISTRIBUTED__COMM__TLS__%s__KEY" .) "/run/dml-tls/tls.key" -}}
{{- end -}}
{{- if eq $role "worker" -}}
{{- /* The nanny's default makes malloc hand back every large block, which slows a pass. */ -}}
{{- $_ := set $env "DASK_DISTRIBUTED__NANNY__PRE_SPAWN_ENVIRON" "{'MALLOC_TRIM_THRESHOLD_': None}" -}}
{{- /* A Pod sees the free space of its node, and is evicted if it uses more than its own share. */ -}}
{{- $_ := set $env "DASK_DML__DISK_LIMIT" (printf "%dMiB" (mul (int $size.diskGiB) 512)) -}}
{{- end -}}
{{- if eq $role "scheduler" -}}
{{- /* These pages ask for no certificate. The API is the only one that changes anything. */ -}}
{{- $routes := list "distributed.http.scheduler.prometheus" "distributed.http.health" -}}
{{- if include "dml.autoscales" . -}}
{{- $routes = append $routes "distributed.http.scheduler.api" -}}
{{- end -}}
{{- $_ := set $env "DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES" (toJson $routes) -}}
{{- end -}}
image: {{ quote .Values.image }}
securityContext:
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
# Requests default to the limits.
resources:
  limits:
    cpu: "{{ int $size.cpus }}"
    memory: {{ int $size.memoryMiB }}Mi
    ephemeral-storage: {{ int $size.diskGiB }}Gi
volumeMounts:
  - {name: spill, mountPath: /var/tmp}
  - {name: tls, mountPath: /run/dml-tls, readOnly: true}
  {{- if .Values.volume.claim }}
  - {name: shared, mountPath: {{ quote .Values.volume.mountPath }}}
  {{- end }}
{{- /* A relative output path must not end up on a disk that goes with the Pod. */}}
workingDir: {{ empty .Values.volume.claim | ternary "/" .Values.volume.mountPath | quote }}
env:
  {{- range $name, $value := mergeOverwrite $env .Values.env }}
  - {name: {{ quote $name }}, value: {{ quote $value }}}
  {{- end }}
{{- with .Values.secret }}
envFrom: [{secretRef: {name: {{ quote . }}}}]
{{- end }}
{{- end }}
{{- end }}

{{/* The spec of a DaskCluster, standing or within a DaskJob. */}}
{{- define "dml.cluster" -}}
worker:
  replicas: {{ int .Values.workers.count }}
  spec:
    {{- include "dml.pod" . | nindent 4 }}
    containers:
      - name: worker
        command: [dask, worker]
        args:
          # The operator finds the Deployment of a retired worker by this name.
          - --name=$(DASK_WORKER_NAME)
          - --nthreads={{ int .Values.pods.worker.cpus }}
          # The rest is for the nanny, and lets Dask act before the kernel does.
          - --memory-limit={{ div (mul .Values.pods.worker.memoryMiB 9) 10 }}MiB
          - --no-dashboard
        {{- include "dml.container" (list . "worker") | nindent 8 }}
scheduler:
  spec:
    {{- include "dml.pod" . | nindent 4 }}
    containers:
      - name: scheduler
        command: [dask, scheduler, --protocol=tls, --no-dashboard]
        ports: [{name: http, containerPort: 8787}]
        readinessProbe:
          httpGet: {path: /health, port: http}
          periodSeconds: 5
          # A busy scheduler answers late, and has no other to take its place.
          timeoutSeconds: 30
        {{- include "dml.container" (list . "scheduler") | nindent 8 }}
  service:
    type: ClusterIP
    selector:
      dask.org/cluster-name: {{ quote .Release.Name }}
      dask.org/component: scheduler
    # The operator looks these up by name.
    ports:
      - {name: tcp-comm, port: 8786}
      - {name: http-dashboard, port: 8787}
{{- end }}
