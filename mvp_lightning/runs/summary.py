"""What a run prints at its end."""

import shlex
from typing import Any

from mvp_lightning.data.own_file import LABEL_NAMES
from mvp_lightning.data.splits import SELECTION
from mvp_lightning.evaluation.samples import SAMPLES
from mvp_lightning.evaluation.scorecard import CONFUSION, MISTAKES
from mvp_lightning.evaluation.verdict import VERDICTS
from mvp_lightning.evaluation.wording import class_table, score_line
from mvp_lightning.packs.manifest import CARD
from mvp_lightning.runs.run import Run
from mvp_lightning.tasks.precision import answers_needed

FEW_ROWS = 500


def summary(run: Run, results: dict[str, Any]) -> str:
    if "tasks" in results:
        tasks = {part.request.name: part for part in run.parts}
        return "\n\n".join(f"{name}:{summary(part, results['tasks'][name])}" for name, part in tasks.items())
    train, parameters, folder = results["train"], results["parameters"], run.run_dir
    share = parameters["trainable"] / parameters["backbone"]
    lines = {
        "trained": f"{parameters['trainable']:,} weights ({share:.3%} of the backbone) on {train['rows']:,} rows "
        f"in {train['seconds']:.0f} s",
    }
    can_fold = run.data.options.validation is None and not run.module.model.task.generates
    if best := results[SELECTION]:
        lines["kept"] = f"epoch {best['epoch']}, the best on {best['rows']:,} rows held out of the training split"
    for split, scores in results["metrics"].items():
        lines[split] = score_line(scores, results)
        if folds := results.get("folds"):
            lines[split] += f", over {folds} folds"
        elif results.get("refit"):
            lines[split] += ", before the pack was trained on them too"
        if layers := results.get("layers"):
            lines[split] += f", through {layers[split]:.1f} of {run.module.model.backbone.depth} layers on average"
        if "intervals" in results and scores["rows"] < FEW_ROWS and can_fold and not folds:
            lines[split] += "\n--data.folds 5 would score every row"
    if run.data.options.train not in (None, LABEL_NAMES) and not results["metrics"]:
        lines["scores"] = "none, since no row was held out"
    if run.module.model.task.thresholds:
        lines["thresholds"] = "the pack has one for each label, fitted on these rows; the scores above are at 0.5"
    if coverage := results.get("coverage"):
        shares = (f"{share:.0%} at {precision}" for precision, share in coverage.items())
        lines["answered"] = f"with --min_precision, of the rows: {', '.join(shares)}"
        if not coverage["0.95"]:
            lines["answered"] += f"\nto show a precision of 0.95 takes at least {answers_needed(0.95)} held-out rows"
    if majority := results.get("majority"):
        lines["majority"] = f"always answering {majority['label']!r} would score {majority['accuracy']:.2%}"
        lines["tf-idf"] = f"a linear classifier on runs of letters scores {results['tfidf']['accuracy']:.2%}"
        lines["confusion"] = str(folder.path / CONFUSION)
    if "classes" in results:
        lines["mistakes"] = str(folder.path / MISTAKES)
    if verdict := results.get("verdict"):
        lines["verdict"] = VERDICTS[verdict]
    if (folder.path / SAMPLES).is_file():
        lines["samples"] = str(folder.path / SAMPLES)
    if (cache := run.module.speedups.cache) and cache.disk.budget:
        lines["text cache"] = f"{cache.disk.folder} (`mvp cache` shows its size and clears it)"
    plugins = [word for module in sorted(run.plugins) for word in ("--plugin", module)]
    lines["card"] = str(folder.pack / CARD)
    lines["run"], lines["pack"] = str(folder.path), str(folder.pack)
    if verdict not in ("no_better", "collapsed"):
        lines["next"] = shlex.join(["mvp", "predict", "--pack", str(folder.pack), *plugins, "--input", "FILE"])
    width = max(map(len, lines))
    shown = (f"{name:>{width}}  {text}".replace("\n", "\n" + " " * (width + 2)) for name, text in lines.items())
    return class_table(results) + "\n" + "\n".join(shown)
