"""Settings that do not go together, found before anything is loaded."""

from typing import get_args

from mvp_lightning.backbone.families import Family
from mvp_lightning.backbone.sentence_encoder import SentencePooling
from mvp_lightning.config.joint import JointRequest
from mvp_lightning.config.options import ModelOptions, Settings
from mvp_lightning.config.resolve import Facts, resolve
from mvp_lightning.config.spec import Request, RunSpec
from mvp_lightning.configs import AUTO
from mvp_lightning.data.options import DataOptions
from mvp_lightning.data.template import MASK, parse_template
from mvp_lightning.errors import MVPError
from mvp_lightning.kinds import is_metric_class
from mvp_lightning.model.catalog import build_method
from mvp_lightning.model.method import Method
from mvp_lightning.tasks.metric_classes import check_metric_classes

_REFUSED = {
    "accumulate_grad_batches": "The batch size is global. Set --data.micro_batch_size.",
    "limit_test_batches": "Every row of a reported split is scored. To score a sample, set --data.eval_rows.",
    "default_root_dir": "Set --run_dir.",
    "enable_checkpointing": "A run always keeps its last checkpoint. --checkpoint_steps says how often it is written.",
    "use_distributed_sampler": "The loaders divide each batch among the ranks themselves.",
    "barebones": "A run needs its logs and its checkpoint. --trainer.fast_dev_run writes neither.",
}
REFUSED_TRAINER_FLAGS = tuple(_REFUSED)
"""The arguments of `Trainer` that `mvp fit` sets itself."""


def check_trainer(request: Request) -> None:
    """Refuse the `trainer` settings that `mvp fit` cannot follow."""
    trainer = request.trainer
    for name, cure in _REFUSED.items():
        if name in trainer and (name, trainer[name]) != ("enable_checkpointing", True):
            raise MVPError(f"--trainer.{name} is not for `mvp fit`. {cure}")
    if trainer["max_epochs"] in (None, -1) and trainer.get("max_steps", -1) < 0:
        raise MVPError("A run needs a last step, to which its rate decays. Set --trainer.max_epochs or max_steps.")


def check_request(request: Request, method: Method | None = None) -> None:
    """Refuse what is wrong whatever the backbone. What is still `auto` is checked as on the usual one."""
    if isinstance(request, JointRequest):
        for task in request.tasks:
            check_request(task)
        return
    if request.data.train is None and not request.data.name:
        raise MVPError("No rows are named. Pass a benchmark, such as --config sst2, or --data.train FILE.")
    check_spec(resolve(request, Facts(), method), None if AUTO in request.method.values() else method)


def check_spec(spec: RunSpec, method: Method | None = None) -> None:
    """Refuse settings that do not go together. `method` spares building the spec's method."""
    options, data, description, task = spec.model, spec.data, spec.method, spec.data.task_class
    method = method or build_method(description)
    task.check(data.labels, data.words, data.metrics)
    if data.folds and any(map(is_metric_class, data.metrics)):
        raise MVPError("Metrics that are named by their class are not computed over --data.folds. Leave one out.")
    check_metric_classes(data.metrics, task, len(data.labels))
    parts = parse_template(data.template, data.inputs) if data.template is not None else []
    for_generation = {
        "data.max_new_tokens": data.max_new_tokens,
        "data.chat_template": data.chat_template,
        "model.num_beams": options.num_beams,
    }
    if task.generates:
        _check_generation(options, data, method, description)
    elif given := [flag for flag, value in for_generation.items() if value]:
        raise MVPError(f"--{given[0]} is for --data.task generation, not for {task.kind}.")
    elif not method.trains and not (data.words and MASK in parts):
        raise MVPError(f"With no training, a task needs label words and a template with {MASK}.")
    # Where no template is usual, the first token stands in for the mask.
    embeds = description.get("pooling") in get_args(SentencePooling)
    may_lack_mask = task.per_token or (data.train is not None and not parts) or embeds
    if method.needs_mask and MASK not in parts and not may_lack_mask:
        raise MVPError(
            f"Prompts that start from the mask token need a template with {MASK}. "
            "Set --data.template ('auto' is the benchmark's), or --model.method.start tokens."
        )
    if task.per_token and description.get("read_only", method.read_only):
        cure = "Set --model.method.read_only false."
        if method.reads_depths:
            cure = "Use --model.method fast or steered."
        if options.init_from:
            cure = "Start from a pack of this kind of task, or leave out --model.init_from."
        raise MVPError(f"A {task.kind} task needs each token's output, which read-only prompts cannot change. {cure}")
    if description.get("exits") and not task.stops_early:
        raise MVPError(f"Rows cannot stop early in a {task.kind} task. Use method/fast in place of method/staged.")
    if description.get("exits") and not method.frozen_text:
        raise MVPError("--model.method.exits need read-only prompts and MVP's own pass, as in method/staged.")
    if (data.windows or 1) > 1 and not task.pools_windows:
        raise MVPError(f"--data.windows is for classification and regression, not for {task.kind}.")
    if (data.windows or 1) > 1 and description.get("exits") and method.max_disagreement:
        raise MVPError("A text that is read in windows cannot stop early. Leave out the exits or --data.windows.")
    if options.int8 and (method.alters_backbone or method.replaces_backbone):
        raise MVPError(
            f"--model.int8 is for methods that leave the backbone as it is, not for '{description['name']}'."
        )
    if options.class_weight and not task.single_label:
        raise MVPError(f"--model.class_weight is for classification with one label a row, not for {task.kind}.")
    if method.reads_depths and data.words:
        raise MVPError("Label words need the mask, which method/depths does not read. Use --model.method fast.")
    fits_depths = method.reads_depths and task.single_label and options.fit_head and not options.init_from
    if data.unlabelled is not None and not fits_depths:
        raise MVPError(
            "--data.unlabelled is for a classifier with one label a row, whose heads --model.method depths fits "
            "afresh, as `custom` does for single texts. Leave it out, or use that method with no --model.init_from."
        )
    if options.fit_head and task.per_token:
        raise MVPError(f"--model.fit_head is for tasks with one answer a row, not for {task.kind}.")


def _check_generation(options: ModelOptions, data: DataOptions, method: Method, description: Settings) -> None:
    if method.has_own_pass:
        raise MVPError(
            f"The method '{description['name']}' has its own `steps` or `forward`, which generation cannot follow. "
            "Change the model in `attach`, `edit` or `contexts`."
        )
    if method.trains and not method.overrides(Method, "attach") and not list(method.parameters()):
        raise MVPError(
            f"The method '{description['name']}' trains only a head, and generation has none. Use method/zero_shot."
        )
    unusable = {
        "model.sources": options.sources,
        "model.start_from_head": options.start_from_head,
        "model.int8": options.int8,
        "data.folds": data.folds,
        "data.labels": data.label_names,
    }
    if named := [flag for flag, value in unusable.items() if value]:
        raise MVPError(f"--{named[0]} is not for generation. Leave it out.")


def check_backbone(data: DataOptions, method: Method, family: Family) -> None:
    """Refuse what the backbone's config rules out, before its weights are loaded."""
    if isinstance(data.max_length, int) and data.max_length > family.positions:
        raise MVPError(f"--data.max_length is {data.max_length}, but the backbone has {family.positions} positions.")
    if data.task_class.generates:
        if not family.generator:
            raise MVPError(
                f"A '{family.config.model_type}' model is only an encoder, so it cannot generate. Name a decoder or an "
                "encoder-decoder, such as --model.backbone google/flan-t5-small."
            )
    elif family.causal and data.task_class.per_token and method.appends_prompts:
        raise MVPError(
            f"A decoder's text cannot see prompts that follow it, so they cannot serve a {data.task_class.kind} task. "
            "Use method/prefix or method/lora, or an encoder."
        )
