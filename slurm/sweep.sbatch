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

"$@" &
worker=$!

# Five minutes before the time limit: let the trial save a checkpoint, then queue again.
trap 'kill -TERM $worker; wait $worker; scontrol requeue "$SLURM_JOB_ID"; exit 0' USR1
# On pre-emption SLURM requeues the job itself.
trap 'kill -TERM $worker; wait $worker; exit 143' TERM
wait $worker
