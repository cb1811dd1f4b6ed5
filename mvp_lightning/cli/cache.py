"""`mvp cache`."""

from collections.abc import Sequence

from mvp_lightning.cli.arguments import Parser
from mvp_lightning.disk_cache import ARTIFACTS, GB, READINGS, ROWS, close_to_others


def cache(args: Sequence[str]) -> None:
    """Show the text cache and our copies of rows, or clear them. MVP_CACHE_DIR says where they live."""
    parser = Parser("cache", cache.__doc__)
    parser.add_argument("--clear", action="store_true", help="Delete all that they hold. Runs fill them again.")
    clears = parser.parse_args(args).clear
    close_to_others()
    contents = {READINGS: "encoded texts", ROWS: "rows, read and tokenised", ARTIFACTS: "packs from W&B"}
    for folder, content in contents.items():
        if clears:
            folder.clear()
        print(f"{folder.path}: {folder.size() / GB:.2f} GB of {content}")
