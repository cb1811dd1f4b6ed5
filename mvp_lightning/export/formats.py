"""An export in either format. What can be refused is refused before torch is imported."""

from collections.abc import Collection, Mapping
from importlib.metadata import version
from pathlib import Path

from mvp_lightning.atomic import require_writable, staged
from mvp_lightning.errors import MVPError, require_extra
from mvp_lightning.kinds import KINDS
from mvp_lightning.packs.places import Found

FORMATS = ("folder", "onnx")


def export_packs(
    packs: Mapping[str, Found],
    out: Path,
    format: str,
    backbone: str | None = None,
    plugins: Collection[str] = (),
    dialect: str | None = None,
) -> None:
    out = require_writable(out, "Give --out a new folder.")
    if format == "onnx":
        _check_onnx(packs)
    from mvp_lightning.export import folder, to_onnx
    from mvp_lightning.packs.loading import LoadedPacks

    with staged(out) as draft:
        draft.mkdir()
        loaded = LoadedPacks(
            [{name: pack.folder for name, pack in packs.items()}], backbone, plugins, "cpu", dialect=dialect, fp32=True
        )
        (to_onnx if format == "onnx" else folder).write(loaded, draft)


def _check_onnx(packs: Mapping[str, Found]) -> None:
    if len(packs) > 1:
        raise MVPError("An ONNX model holds one pack. Export each on its own, or use --format folder.")
    [(_, manifest)], kinds = packs.values(), sorted(kind for kind, task in KINDS.items() if task.onnx_output)
    if manifest.task not in kinds:
        raise MVPError(f"ONNX export is for {', '.join(kinds)}, not for {manifest.task}. Use --format folder.")
    if (manifest.windows or 1) > 1:
        raise MVPError("An ONNX model cannot read a text in windows, as this pack does. Use --format folder.")
    require_extra("onnx", "onnx", "onnxscript", "onnxruntime")
    if version("torch").startswith("2.6."):
        raise MVPError("torch 2.6 cannot export to ONNX. `pip install '.[onnx]'` installs one that can.")
