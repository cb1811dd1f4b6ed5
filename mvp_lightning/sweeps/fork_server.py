"""Imported only by the process that trials are forked from, since these imports take longer than a small trial."""

import signal

from mvp_lightning.importing import imported

# SLURM sends SIGTERM to every process of a job. Without this one, the sweep could not wait for its trial to save.
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])

for _module in (f"{__package__}.fitting", "transformers.models.roberta.modeling_roberta", "peft"):
    imported(_module)
