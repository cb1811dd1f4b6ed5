"""`mvp sweep`."""

import argparse
import os
import re
from collections.abc import Sequence

from mvp_lightning.cli.arguments import Parser, positive, user_path


def sweep(args: Sequence[str]) -> None:
    """Run W&B's grid, random and Bayesian sweep files with no server. Flags after `--` go to every `mvp fit`."""
    split = args.index("--") if "--" in args else len(args)
    options = _parser().parse_args(args[:split])

    from mvp_lightning.sweeps.sweep import Sweep

    Sweep(flags=args[split + 1 :], **vars(options)).run()


def _part(text: str) -> tuple[int, int]:
    if not (found := re.fullmatch(r"(\d+)/(\d+)", text)) or not 1 <= int(found[1]) <= int(found[2]):
        raise argparse.ArgumentTypeError(f"must be I/N with I from 1 to N, not {text!r}")
    return int(found[1]), int(found[2])


def _parser() -> Parser:
    parser = Parser("sweep", sweep.__doc__)
    parser.add_argument("files", nargs="+", metavar="FILE", help="Sweep files, or the names of shipped ones.")
    parser.add_argument(
        "--out", type=user_path, required=True, help="The folder that gets a run directory for each trial."
    )
    parser.add_argument(
        "--budget", help="In place of the files' budget: smoke, cpu, small, paper, or a config of yours."
    )
    parser.add_argument("--seeds", type=int, nargs="+", default=[], help="In place of the files' seeds.")
    parser.add_argument("--benchmarks", nargs="+", default=[], help="Only the trials on these, or on their dialects.")
    parser.add_argument("--methods", nargs="+", default=[], help="Only the trials of these recipes or classes.")
    parser.add_argument("--launcher", choices=["local", "slurm", "wandb"], default="local", help="Where trials run.")
    parser.add_argument("--gpus_per_trial", type=positive, default=1, help="More than one trains with DDP.")
    parser.add_argument("--jobs", type=positive, help="Trials at once. Default: as many as the GPUs hold, or one.")
    parser.add_argument("--shard", type=_part, default=(1, 1), metavar="I/N", help="Run the I-th of N parts.")
    parser.add_argument(
        "--dry_run", action="store_true", help="Show the trials, their rates and rows, and the commands."
    )
    parser.add_argument("--report", action="store_true", help="End with `mvp report`, even if some trials fail.")
    parser.add_argument("--analyze", action="store_true", help="Give that report its --analyze, for Table 7.")
    parser.add_argument(
        "--keep", type=user_path, help="A .jsonl file of runs. Its trials are skipped, and new ones are added to it."
    )
    parser.add_argument(
        "--worker",
        metavar="ID",
        default=os.environ.get("SLURM_ARRAY_JOB_ID"),
        help="Exit when no trial can be claimed, and skip those that failed under this ID. Default: the SLURM array's.",
    )
    return parser
