"""Compiles `mvp_lightning/backbone/kernels` as pip installs the package. The package also works without them."""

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

FOLDER = "mvp_lightning/backbone/kernels"
FLAGS = ("-O3", "-march=skylake-avx512", "-mtune=generic", "-ffp-contract=fast", "-fopenmp", "-fPIC")


class KernelsHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = TemporaryDirectory()
        if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
            return
        compiler = shlex.split(os.environ.get("CC", "cc"))
        folder, scratch = Path(self.root, FOLDER), Path(self._scratch.name)
        checksum = zlib.crc32(b"".join(source.read_bytes() for source in sorted(folder.glob("[a-z]*.[ch]"))))
        linked = (folder if version == "editable" else scratch) / f"libkernels-{checksum:08x}.so"
        for earlier in linked.parent.glob("libkernels-*.so"):
            earlier.unlink()  # A running process keeps the file that it has opened.
        try:
            subprocess.run([*compiler, *FLAGS, "-c", *folder.glob("[a-z]*.c")], check=True, cwd=scratch)
            # Without -fopenmp, since a second OpenMP runtime beside torch's would compete with it for the cores.
            subprocess.run([*compiler, "-shared", *scratch.glob("*.o"), "-o", linked, "-lm"], check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            self.app.display_warning(f"The CPU kernels were not built, so mvp will be slower: {error}")
            return
        if version != "editable":
            build_data["force_include"][str(linked)] = f"{FOLDER}/{linked.name}"
            build_data.update(pure_python=False, tag=f"py3-none-{sysconfig.get_platform().replace('-', '_')}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
