# Defaults for `dml ... --cluster slurm`, which submits one job for each worker.
# Copy this to ~/.config/dask/, and fill in what your site needs.
jobqueue:
  slurm:
    cores: 4
    memory: 8GiB
    walltime: "01:00:00"
    queue: null
    account: null
    interface: null  # such as ib0, if login and compute nodes both have it
    job-script-prologue: []  # such as ["module load python"]
    job-extra-directives: []  # such as ["--qos=long"]
