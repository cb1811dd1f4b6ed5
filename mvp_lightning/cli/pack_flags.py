"""The flags that name packs and say how to load them, the same for every command that does."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import fields
from functools import partial
from typing import TYPE_CHECKING, get_args

from mvp_lightning.cli.arguments import Parser, positive, share
from mvp_lightning.decoding import Decoding
from mvp_lightning.importing import imported
from mvp_lightning.packs.artifacts import artifacts_among, pinned, record_use
from mvp_lightning.packs.manifest import require_generation
from mvp_lightning.packs.places import Found, Place, find_packs, from_argument

if TYPE_CHECKING:
    from mvp_lightning.packs.predictor import Predictor

_PACK_HELP = "A pack, its run, an export, a hub name, or a W&B artifact as ENTITY/PROJECT/NAME:VERSION."


def add_pack_flags(parser: Parser, runs: bool = True) -> None:
    add = parser.add_argument
    add("--pack", metavar="[NAME=]DIR", action="append", required=True, help=_PACK_HELP)
    parser.set_defaults(command=parser.prog.removeprefix("mvp "))
    add("--plugin", metavar="MODULE", nargs="+", action="extend", default=[], help="Your code that a pack may import.")
    add("--backbone", metavar="DIR", help="Where the backbone is now, if it has moved.")
    if runs:
        add_dialect_flag(parser)
        add("--batch_size", metavar="N", type=positive, help="Rows at once. Default: 32, or on a CPU 1,536 tokens.")
        add("--device", help="Default: CUDA if there is one.")
        add("--fp32", action="store_true", help="Compute in fp32. Default: in 16 bits, where that keeps the answers.")
        add("--mixed_precision", action="store_true", help="Use 16 bits even where that changes more answers.")
        add("--int8", action="store_true", help="Multiply in 8-bit integers, on an x86 CPU with AVX2.")
        add(
            "--max_disagreement",
            metavar="SHARE",
            type=share,
            help="Let rows stop early, so that this share of the answers may change. Default: each pack's own.",
        )


def add_abstention_flags(parser: Parser) -> None:
    add = partial(parser.add_argument, metavar="SHARE", type=share, default=0.0)
    add("--min_confidence", help="Give no label below this score.")
    add("--min_precision", help="Give each label only at scores that reached this precision on held-out rows.")


def add_decoding_flags(parser: Parser) -> None:
    group = parser.add_argument_group("generation")
    for option in fields(Decoding):
        number, _ = get_args(option.type)
        group.add_argument(f"--{option.name}", metavar="N", type=number, help=option.metadata["help"])


def asked_decoding(packs: dict[str, Found], options: Namespace) -> Decoding:
    decoding = Decoding(*(getattr(options, option.name) for option in fields(Decoding)))
    require_generation((manifest for _, manifest in packs.values()), decoding)
    return decoding


def add_dialect_flag(parser: Parser) -> None:
    parser.add_argument("--dialect", metavar="DIR", help="A dialect pack, to go in front of all the packs.")


def named_packs(options: Namespace) -> dict[str, Found]:
    return find_packs(pack_places(options.pack, options.command))


def pack_places(arguments: Sequence[str], command: str) -> list[Place]:
    """Parse the values of `--pack`, and record in W&B that the command uses any artifacts among them."""
    arguments = list(map(pinned, arguments))
    record_use(artifacts_among(arguments), command)
    return list(map(from_argument, arguments))


def load_predictor(packs: dict[str, Found], options: Namespace) -> "Predictor":
    """Call it last: importing torch takes seconds."""
    return imported("mvp_lightning.packs.predictor").Predictor.load(
        {name: folder for name, (folder, _) in packs.items()},
        backbone=options.backbone,
        plugins=options.plugin,
        device=options.device,
        mixed_precision=options.mixed_precision,
        max_disagreement=options.max_disagreement,
        int8=options.int8,
        dialect=options.dialect,
        fp32=options.fp32,
    )
