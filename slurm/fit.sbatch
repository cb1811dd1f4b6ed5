#!/bin/bash
# One run on several nodes, which continues from its checkpoint whenever it is requeued:
#   sbatch slurm/fit.sbatch --config mnli --run_dir runs/mnli
#SBATCH --job-name=mvp-fit
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --time=24:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

srun --kill-on-bad-exit=1 mvp fit --ckpt_path last "$@" &
ranks=$!

# Five minutes before the time limit. srun would answer SIGTERM by killing the ranks, so scancel signals them.
trap 'scancel --signal=TERM "$SLURM_JOB_ID"; wait $ranks; scontrol requeue "$SLURM_JOB_ID"; exit 0' USR1
wait $ranks
