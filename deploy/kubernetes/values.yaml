# Built from deploy/Dockerfile. Required.
image: ""
imagePullSecret: ""

# What follows `dml`, to run as a DaskJob. Without any, the chart makes a standing DaskCluster.
args: []

workers:
  # A job's workers, and the fewest that a standing cluster keeps.
  count: 2
  # The most that a standing cluster grows to, which needs tls.allowPlainAutoscaler. With 0 it does not grow.
  maximum: 0
  # How long a job waits for its workers before it fails.
  waitSeconds: 900

# The size of each Pod. The disk is its own, and takes what Dask spills.
pods:
  worker: {cpus: 2, memoryMiB: 4096, diskGiB: 10}
  scheduler: {cpus: 1, memoryMiB: 2048, diskGiB: 1}
  job: {cpus: 2, memoryMiB: 4096, diskGiB: 10}

# A ReadWriteMany PersistentVolumeClaim that every Pod mounts.
volume:
  claim: ""
  mountPath: /data

# dml.scratch: a URL, or a folder on the volume. By default, `scratch` on the volume.
scratch: ""

# A Secret whose keys become environment variables, such as AWS_ACCESS_KEY_ID.
secret: ""
# Environment variables that are not secret.
env: {}

# Every connection between client, scheduler and workers uses mutual TLS.
tls:
  # Your own Secret with ca.crt, tls.crt and tls.key. By default the chart makes one, named RELEASE-tls.
  secret: ""
  # The operator's autoscaler cannot use TLS. This opens the scheduler's HTTP API for it, through which
  # anyone who reaches the scheduler can list and retire workers.
  allowPlainAutoscaler: false

# Who the Pods run as. They must be able to write to the volume.
user: 1000
group: 1000

# Where the operator runs: the NetworkPolicy lets it reach the scheduler.
operatorNamespace: dask-operator
