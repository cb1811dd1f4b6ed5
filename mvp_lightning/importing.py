"""Quick imports for the processes that we start. They change the garbage collector, so library code avoids them."""

import gc
import sys
from importlib import import_module
from types import ModuleType


def imported(name: str) -> ModuleType:
    """Import a module with the garbage collector off, and freeze what was loaded.

    The libraries' objects all stay, and searching them for garbage takes seconds at the start and at the exit.
    """
    if name not in sys.modules:
        gc.disable()
        try:
            import_module(name)
        finally:
            gc.freeze()
            gc.enable()
    return sys.modules[name]
