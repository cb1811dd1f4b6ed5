"""Compiles `mvp_lightning/backbone/kernels.c` as pip installs the package. The package also works without it."""

import os
import platform
import shlex
import subprocess
import sysconfig
import zlib
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

FOLDER = "mvp_lightning/backbone"
FLAGS = ("-O3", "-march=skylake-avx512", "-mtune=generic", "-ffp-contract=fast", "-fopenmp", "-fPIC")


class KernelsHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = TemporaryDirectory()
        if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
            return
        compiler = shlex.split(os.environ.get("CC", "cc"))
        source, compiled = Path(self.root, FOLDER, "kernels.c"), Path(self._scratch.name, "kernels.o")
        linked = compiled.with_name(f"libkernels-{zlib.crc32(source.read_bytes()):08x}.so")
        if version == "editable":
            linked = source.with_name(linked.name)
            for earlier in source.parent.glob("libkernels-*.so"):
                earlier.unlink()  # A running process keeps the file that it has opened.
        try:
            subprocess.run([*compiler, *FLAGS, "-c", source, "-o", compiled], check=True)
            # Without -fopenmp, since a second OpenMP runtime beside torch's would compete with it for the cores.
            subprocess.run([*compiler, "-shared", compiled, "-o", linked, "-lm"], check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            self.app.display_warning(f"The CPU kernels were not built, so prediction will be slower: {error}")
            return
        if version != "editable":
            build_data["force_include"][str(linked)] = f"{FOLDER}/{linked.name}"
            build_data.update(pure_python=False, tag=f"py3-none-{sysconfig.get_platform().replace('-', '_')}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
