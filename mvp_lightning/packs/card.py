"""A pack's model card, for a reader who did not train it.

Whatever a user wrote stands in a code block, where it cannot become markup. The card quotes no row.
"""

import json
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

import yaml

from mvp_lightning.evaluation.verdict import VERDICTS
from mvp_lightning.evaluation.wording import class_table, confusion_table, score_table
from mvp_lightning.files.labels import spoken
from mvp_lightning.packs.manifest import Manifest

FEW_ROWS, FEW_OF_A_CLASS = 500, 10
Results = Mapping[str, Any]
"""The contents of a run's `metrics.json`."""


def model_card(manifest: Manifest, trained_weights: int, results: Results) -> str:
    task = manifest.task_class
    header = {"library_name": "mvp-lightning", "pipeline_tag": task.hub_tag}
    if manifest.backbone.revision:
        header["base_model"] = manifest.backbone.name
    paragraphs = [
        f"---\n{yaml.safe_dump(header)}---",
        f"# A model for {task.title or spoken(task.kind)}",
        _block(_facts(manifest, trained_weights, results)),
        "## How good it is",
        *_scores(results),
        *_errors(results),
        "## Limits",
        "\n".join(f"- {limit}" for limit in _limits(manifest, results)),
        "## How to use it",
        "It was trained with mvp-lightning, which also runs it:",
        _block("mvp predict --pack THIS_FOLDER --input FILE"),
    ]
    return "\n\n".join(paragraphs) + "\n"


def _facts(manifest: Manifest, trained_weights: int, results: Results) -> str:
    written = {
        "name": manifest.name,
        "reads": manifest.inputs.columns,
        "labels": manifest.task_class.possible_answers(manifest.labels),
        "template": manifest.template,
        "backbone": manifest.backbone.name,
        "method": manifest.method["name"],
        "mixes": [member.name for member in manifest.members],
    }
    facts = {name: json.dumps(value, ensure_ascii=False) for name, value in written.items() if value}
    facts["trained weights"] = f"{trained_weights:,}"
    if "train" in results:
        facts["training rows"] = f"{results['train']['rows']:,}"
    return "\n".join(f"{name}: {text}" for name, text in facts.items())


def _scores(results: Results) -> Iterator[str]:
    if not results["metrics"]:
        yield "It has not been scored. `mvp evaluate` scores it on labelled rows."
        return
    if verdict := results.get("verdict"):
        yield f"It is {VERDICTS[verdict]}."
    if folds := results.get("folds"):
        yield f"The rows were divided into {folds} parts, and each was scored by a model trained on the others."
    elif results.get("refit"):
        yield "These rows were held out and scored first. The model was then trained on them too."
    else:
        yield "These scores are on rows that it was not trained on."
    for at, (split, scores) in enumerate(results["metrics"].items()):
        yield _block(score_table(split, scores, results if at == 0 else {}))  # Only the first split has intervals.
    if "intervals" in results:
        yield "In brackets is a 95% interval: the range in which the score on many more such rows is likely to lie."
    if tfidf := results.get("tfidf"):
        yield (
            "TF-IDF is a linear classifier that counts runs of letters, with no pretrained model. "
            f"It learned from {tfidf['training_rows']:,} of the same training rows."
        )


def _errors(results: Results) -> Iterator[str]:
    if table := class_table(results):
        yield "## Where it goes wrong"
        yield "Precision is how often an answer with a label is right, and recall how many of its cases are found."
        yield _block(table)
    if table := confusion_table(results):
        yield "What the scored rows were, and what it answered:"
        yield _block(table)


def _limits(manifest: Manifest, results: Results) -> Iterator[str]:
    task, rows = manifest.task_class, next((scores["rows"] for scores in results["metrics"].values()), 0)
    yield "It has learned from its training rows alone. On texts of another kind, period or language, score it again."
    if 0 < rows < FEW_ROWS:
        yield f"Only {rows:,} rows were scored, so the scores are rough."
    if rare := sum(own["rows"] < FEW_OF_A_CLASS for own in results.get("classes", {}).values()):
        yield f"For {rare:,} of the labels, fewer than {FEW_OF_A_CLASS} cases were scored, which shows little."
    if task.single_label:
        yield "It gives one of its labels even to a text that fits none."
    if task.has_scores and "coverage" not in results:
        yield "Its scores are not calibrated, so they are not the chances that an answer is right."
    if task.generates or not task.per_token:
        yield f"It reads the first {manifest.max_length * (manifest.windows or 1):,} tokens (words or parts of words)."


def _block(text: str) -> str:
    return textwrap.indent(text.strip("\n"), "    ")
