#!/bin/bash
# One worker of a sweep. `mvp sweep --launcher slurm` submits an array of these, with the GPUs and the command.
# Choose partition and account with SBATCH_PARTITION and SBATCH_ACCOUNT. A W&B agent works as the command too:
#   sbatch --array=1-8 --gpus-per-node=1 slurm/sweep.sbatch wandb agent --forward-signals ENTITY/PROJECT/ID
#SBATCH --job-name=mvp-sweep
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --time=24:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

# In an array, SLURM_JOB_ID may stand for all the elements.
job=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}

save() { trap '' TERM USR1; kill -TERM $!; wait $!; }
# Five minutes before the time limit.
trap 'save; scontrol requeue "$job"; exit 0' USR1
# On pre-emption SLURM requeues the job itself, but kills what is left as soon as this script ends.
trap 'save; exit 143' TERM

"$@" &
wait $!
