"""What a run says of itself before it trains: its identity, and a few lines for the user."""

from mvp_lightning.config.identity import Identity, identify, joint_identity, keys_as_auto, method_name, result_settings
from mvp_lightning.runs import provenance
from mvp_lightning.runs.joint_run import JointRun
from mvp_lightning.runs.run import Run


def identity_of(run: Run, earlier: Identity | None = None) -> Identity:
    """Return the identity of a loaded run. `earlier` is that of the run that it continues."""
    spec = run.spec
    if isinstance(run, JointRun):
        tasks = {part.request.name: part for part in run.parts}
        own = {name: identity_of(part, earlier.tasks[name] if earlier else None) for name, part in tasks.items()}
        return joint_identity(run.request, own).model_copy(update={"data": provenance.data_digest(run.spec)})
    assert run.module.built
    if earlier:
        auto = sorted({*run.request.auto_keys, *(result_settings(spec).keys() & earlier.auto)})
        builds_on = earlier.builds_on
    else:
        auto, builds_on = keys_as_auto(run.request, spec, run.module.built.facts), []
    found = {
        "builds_on": builds_on or provenance.pack_digests(spec.model.packs),
        "data": provenance.data_digest(spec) or run.data.train.source_digest,
        "plugins": provenance.plugin_digests(spec),
        "commit": provenance.git_commit(),
    }
    return identify(spec, auto).model_copy(update=found)


def opening_lines(run: Run) -> str:
    """Describe a loaded run: its method, backbone, rows, steps, rates and trained weights."""
    spec, model, trains = run.spec, run.module.model, run.module.method.trains
    options = ", ".join(
        f"{name} {value}" for name, value in spec.method.items() if name in _MAIN_OPTIONS and value != []
    )
    name = method_name(spec)
    share, reason = model.trainable_weights / model.backbone.size, run.request.backbone_reason
    lines = {
        "method": f"{name} ({options})" if options else name,
        "backbone": f"{spec.model.backbone} ({reason})" if reason else spec.model.backbone,
        "rows": f"\n{'':10}".join(map(_rows, run.parts)),
        "steps": _steps(run) if trains else "none",
        "rates": _rates(run) if trains else "none",
        "weights": f"{model.trainable_weights:,} trained ({share:.3%} of the backbone)",
    }
    return "\n".join(f"{title:>8}  {text}" for title, text in lines.items())


_MAIN_OPTIONS = ("depths", "lengths", "length", "rank", "edits", "width", "entry", "exits")


def _rows(run: Run) -> str:
    data, options = run.data, run.spec.data
    held_out = {"selection": data.selection, **data.reported}
    rows = [f"{len(data.train):,} to train on", *(f"{len(rows):,} {split}" for split, rows in held_out.items() if rows)]
    if run.refitted:
        rows[-1] += " (trained on once they are scored)"
    if options.tasks:
        return f"{run.request.name}, {options.task}: {', '.join(rows)}; {run.steps_per_epoch:,} steps an epoch"
    return f"{options.dialect or options.name}, {options.task}: {', '.join(rows)}"


def _steps(run: Run) -> str:
    spec = run.spec
    epochs, limit = spec.trainer["max_epochs"], spec.trainer.get("max_steps", -1)
    each = run.steps_per_epoch
    limits = ([each * epochs] if epochs not in (None, -1) else []) + ([limit] if limit >= 0 else [])
    steps = min(limits)
    text = f"{steps:,} in batches of {spec.data.batch_size} ({steps / each:.3g} x {each:,} an epoch)"
    if spec.model.fit_head:
        text += ", after the head is fitted"
    return f"{text}, from step {run.resumed_from_step:,}" if run.resumed_from_step else text


def _rates(run: Run) -> str:
    model = run.spec.model
    rates = [f"{model.lr:g}"]
    if model.prompt_scale != 1:
        rates.append(f"{model.lr * model.prompt_scale:g} for the prompts")
    if model.head_lr is not None:
        rates.append(f"{model.head_lr:g} for the head and the gate")
    return ", ".join(rates)
