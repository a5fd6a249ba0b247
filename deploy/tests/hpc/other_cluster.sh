#!/bin/bash
# Linked as sbatch, squeue or scancel, it presents the real Slurm as the cluster `far` of a site whose default
# cluster has no jobs. Slurm's own --clusters would need an accounting database.
name=$(basename "$0")
real=$(PATH=${PATH#*:} command -v "$name")
arguments=()
for argument; do
    if [[ $argument == --clusters=far ]]; then is_far=yes; else arguments+=("$argument"); fi
done

if [[ $name == sbatch ]]; then
    number=$(sed '/^#SBATCH --clusters=/d' | "$real" "${arguments[@]}") && echo "$number;far"
elif [[ $is_far ]]; then
    [[ $name != squeue ]] || echo "CLUSTER: far"
    exec "$real" "${arguments[@]}"
fi
