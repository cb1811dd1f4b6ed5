"""What wandb's own settings say: whether the user is logged in, to which server, and in which mode.

Nothing here prompts for a login or contacts a server, and wandb is imported only when it is needed.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from mvp_lightning.errors import first_line


class WandbState(NamedTuple):
    mode: str | None
    """wandb's, or `None` where nothing is logged."""
    reason: str
    is_broken: bool = False

    def __str__(self) -> str:
        action = {None: "Not logging to W&B", "offline": "Logging to W&B offline"}.get(self.mode, "Logging to W&B")
        return f"{action}: {self.reason}."


def wandb_state(asked: bool | None = None, is_own_file: bool = False) -> WandbState:
    """Return what a run would do. This contacts no server and starts no process."""
    in_sweep, named_mode = "WANDB_SWEEP_ID" in os.environ, os.environ.get("WANDB_MODE")
    if asked is False:
        return WandbState(None, "--wandb is false")
    if is_own_file and not (asked or in_sweep):
        return WandbState(None, "a run on your own file needs --wandb true")
    if named_mode == "disabled":  # Saves importing wandb.
        return WandbState(None, "WANDB_MODE is disabled")
    fallback = "offline" if asked or in_sweep or named_mode else None
    with session():
        try:
            settings = wandb_settings()
            if settings.mode == "disabled":
                return WandbState(None, "it is disabled in wandb's settings. `wandb enabled` turns it on")
            if settings.mode in ("offline", "dryrun"):
                return WandbState("offline", "wandb's mode is offline. `wandb sync` uploads a run later")
            if is_logged_in(settings.base_url):
                return WandbState(settings.mode, f"you are logged in to {settings.base_url}")
            return WandbState(fallback, f"you are not logged in to {settings.base_url}. Run `wandb login`")
        except Exception as error:
            cure = "Check the WANDB_* variables, or run `wandb login --relogin`"
            return WandbState(fallback, f"wandb refuses its settings ({first_line(error)}). {cure}", is_broken=True)


def project() -> str:
    """Return the project that runs log to."""
    with session():
        return wandb_settings().project or "mvp-lightning"


def wandb_settings() -> Any:
    """Return wandb's settings, inside a `session`. The public `wandb.setup` would also start wandb's service."""
    from wandb.sdk import wandb_setup

    return wandb_setup.singleton().settings


def is_logged_in(host: str) -> bool:
    """Whether there is a key for this server. The public `wandb.login` would also contact the server."""
    from wandb.sdk.lib import wbauth

    return wbauth.authenticate_session(host=host, source="mvp", prompt=False) is not None


@contextmanager
def session() -> Iterator[None]:
    """wandb reads its settings once a session. One that we open ends with us, so the next run reads them afresh."""

    def is_open() -> bool:
        setup = sys.modules.get("wandb.sdk.wandb_setup")
        return setup is not None and setup.singleton().settings_if_loaded is not None

    was_open = is_open()
    try:
        yield
    finally:
        if not was_open and is_open():
            teardown()


def teardown() -> None:
    """End wandb's session and its service, even if that has died."""
    import wandb

    with suppress(Exception, SystemExit):  # It exits if its service has died.
        wandb.teardown()
    wandb.run = None  # A run that could not finish stays here, where wandb and Lightning take it for a live one.
