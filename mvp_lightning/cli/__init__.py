"""The `mvp` command. A subcommand's module is imported only when it runs, so `mvp --help` is instant."""

import io
import logging
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from mvp_lightning import __version__
from mvp_lightning.errors import MVPError, nearest, out_of_memory
from mvp_lightning.importing import imported

COMMANDS = {
    "fit": ("cli.fit", "Train a task, and write its run directory and pack."),
    "validate": ("cli.fit", "Score a checkpoint on the rows held out of the training split."),
    "test": ("cli.fit", "Score a checkpoint on the reported splits."),
    "prepare": ("cli.fit", "Fetch a config's model and data, for nodes with no network."),
    "inspect": ("cli.inspect", "Show what would be read from a file, without loading a model."),
    "predict": ("cli.predict", "Label a file with one pack or many."),
    "evaluate": ("cli.evaluate", "Score a pack on a labelled file."),
    "serve": ("cli.serve", "Answer for many packs over HTTP, in shared batches."),
    "export": ("cli.export", "Write packs with their backbone in one folder, or one pack as ONNX."),
    "merge": ("cli.merge", "Make one pack of several that were trained apart for one task."),
    "dialect": ("cli.dialect", "Learn from parallel texts a pack that adapts any task to a dialect."),
    "sweep": ("cli.sweep", "Run the grids of W&B sweep files, with no server."),
    "report": ("cli.report", "Draw the paper's tables and figures from finished runs."),
    "analyze": ("cli.analyze", "Show which rows a pack's gate gives to which prompt."),
    "check": ("cli.check", "Test this machine's devices and set-up, with no network."),
    "cache": ("cli.cache", "Show the text cache on disk, or clear it."),
}
_EXAMPLES = """Examples:
  mvp fit --config custom --data.train reviews.csv        train on your own file
  mvp fit --config mnli                                   the paper's recipe on a benchmark
  mvp fit --config sst2 --model.method lora --dry_run     show a baseline's settings, and train nothing
  mvp fit --ckpt_path runs/mnli/checkpoints/last.ckpt     go on with a run
  mvp test --ckpt_path runs/mnli/checkpoints/last.ckpt    score a checkpoint
  mvp predict --pack runs/reviews --input new.csv         label a file"""
FIT_FLAGS = Path(__file__).with_name("fit_flags.txt")
"""What `fit_help.flags_text` gives, so that help need not import torch."""
_MEMORY_CURE = "Lower --batch_size where the command has it, load fewer packs, or use a smaller backbone."


def _usage() -> str:
    commands = "\n".join(f"  {name:<10}{summary}" for name, (_, summary) in COMMANDS.items())
    return f"usage: mvp COMMAND [FLAGS]\n\n{_EXAMPLES}\n\nCommands, whose flags `mvp COMMAND --help` lists:\n{commands}"


def run(args: Sequence[str]) -> None:
    if not args or args[0] in ("-h", "--help"):
        print(_usage())
    elif args[0] == "--version":
        print(__version__)
    elif args[0] not in COMMANDS:
        guess = f" Did you mean '{near}'?" if (near := nearest(args[0], COMMANDS)) else ""
        raise MVPError(f"Unknown command '{args[0]}'.{guess} The commands are: {', '.join(COMMANDS)}.")
    else:
        module, summary = COMMANDS[args[0]]
        if module == "cli.fit" and {"-h", "--help"}.intersection(args):
            usage = f"usage: mvp {args[0]} --config NAME [--config NAME ...] [FLAGS]"
            print(f"{usage}\n\n{summary}\n\n{_EXAMPLES}\n{FIT_FLAGS.read_text('utf-8')}", end="")
        else:
            with out_of_memory(_MEMORY_CURE):
                getattr(imported(f"mvp_lightning.{module}"), args[0])(args[1:])


def main() -> None:
    log = logging.getLogger("mvp_lightning")
    log.setLevel(logging.INFO)
    log.handlers, log.propagate = [logging.StreamHandler()], False
    if isinstance(sys.stdout, io.TextIOWrapper):  # Windows redirects in a code page that few labels fit.
        sys.stdout.reconfigure(errors="backslashreplace")
    if not sys.stderr.isatty():  # Keeps a cluster's log files, and our one-line errors, free of half-drawn bars.
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
        os.environ.setdefault("HF_DATASETS_DISABLE_PROGRESS_BARS", "1")
    try:
        run(sys.argv[1:])
        sys.stdout.flush()
    except MVPError as error:
        sys.exit(f"mvp: error: {' '.join(str(error).splitlines())}")
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # As after `| head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except OSError as error:
        sys.exit(f"mvp: error: {error}")
