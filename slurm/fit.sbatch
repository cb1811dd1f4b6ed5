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

# In an array, SLURM_JOB_ID may stand for all the elements.
job=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}

# srun would answer SIGTERM by killing the ranks, so scancel signals them.
save() { trap '' TERM USR1; ranks=$!; scancel --signal=TERM "$job" & wait $ranks; }
# Five minutes before the time limit.
trap 'save; scontrol requeue "$job"; exit 0' USR1
# On pre-emption SLURM requeues the job itself, but kills what is left as soon as this script ends.
trap 'save; exit 143' TERM

srun --kill-on-bad-exit=1 mvp fit --ckpt_path last "$@" &
wait $!
