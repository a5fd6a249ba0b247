#!/usr/bin/env bash
# One dml command in one Slurm job, with a worker for each task:
#
#   sbatch --ntasks=8 deploy/slurm/dml.sbatch pca data.zarr -k 50 -o result
#
# Submit it with dml on PATH, from a folder that all nodes share. Options of sbatch override these:
#SBATCH --job-name=dml
#SBATCH --ntasks=2
#SBATCH --cpus-per-task=4
#SBATCH --mem-per-cpu=2G
#SBATCH --time=01:00:00
# A minute before the time limit, dml is told to stop, and removes its key and unfinished output.
#SBATCH --signal=B:TERM@60
# If a node fails, the workers on the others take over its tasks.
#SBATCH --no-kill

exec dml "$@" --cluster srun
