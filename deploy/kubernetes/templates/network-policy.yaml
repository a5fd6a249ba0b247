# Whoever reaches a scheduler or a worker can run code on it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ quote .Release.Name }}
spec:
  podSelector:
    matchLabels: {dask.org/cluster-name: {{ quote .Release.Name }}}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {dask.org/cluster-name: {{ quote .Release.Name }}}
        - podSelector:
            matchLabels: {dml-client: {{ quote .Release.Name }}}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote .Values.operatorNamespace }}}
          podSelector:
            matchLabels: {app.kubernetes.io/name: dask-kubernetes-operator}
