"""The steps of tools/wheel, which has put the pinned compilers first on PATH."""

import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import licences
import toolchain

from nvmelab import native
from nvmelab.bench import agent_binary
from nvmelab.errors import LabError, logs_as_text
from nvmelab.experiments.fio.drive import IOCTL_LIBRARY, compile_ioctl_library

CHECKOUT = Path(__file__).resolve().parents[1]
SOURCE = CHECKOUT / "build/wheel/source"
"""It is the same each time, so that cargo compiles only what has changed."""
PLATFORM = f"manylinux_{toolchain.OLDEST_GLIBC.replace('.', '_')}_x86_64"
_COMPILER_SETTINGS = re.compile(
    r"(HOST_|TARGET_)?(AR|CC|CFLAGS)(_.*)?|CPATH|C_INCLUDE_PATH|LIBRARY_PATH|LD_RUN_PATH|RUSTC"
    r"|RUSTFLAGS|CARGO_BUILD_(TARGET|RUSTFLAGS)|CARGO_TARGET_.*|CARGO"
)


def isolate() -> None:
    """Drop the settings by which a build would use the host's compilers or processor."""
    for name in list(filter(_COMPILER_SETTINGS.fullmatch, os.environ)):
        del os.environ[name]
    homes = {Path.home(): "~", CHECKOUT: ".", SOURCE: "."}
    os.environ |= {
        "CARGO_TARGET_DIR": str(SOURCE.with_name("target")),
        "CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER": "cc",
        # These outrank the flags in any of cargo's files. The last prefix that matches is used.
        "CARGO_ENCODED_RUSTFLAGS": "\x1f".join(
            f"--remap-path-prefix={path}={name}" for path, name in homes.items()
        ),
        "LIBVFIO_USER_PREFIX": "none",
    }


def build(kind: str, source: Path, scratch: Path) -> Path:
    """Make an "sdist" or a "wheel"."""
    output = scratch / kind
    options = [f"--{kind}", "--no-isolation", "--config-setting=--quiet=", f"--outdir={output}"]
    subprocess.run([sys.executable, "-m", "build", *options, source], check=True)
    return next(output.iterdir())


def unpack_source(scratch: Path) -> None:
    """A source archive has none of what earlier builds have left in the checkout."""
    with tarfile.open(build("sdist", CHECKOUT, scratch)) as archive:
        archive.extractall(scratch / "unpacked")
    shutil.rmtree(SOURCE, ignore_errors=True)
    shutil.move(next((scratch / "unpacked").iterdir()), SOURCE)


def add_c_programs() -> None:
    """Each is what a package without it would compile on first use."""

    def place(name: str, file: str) -> Path:
        directory = SOURCE / "conformance/nvmelab" / native.PREBUILT / name
        directory.mkdir(parents=True)
        return directory / file

    agent_binary.compile_agent(place("agent", agent_binary.NAME))
    agent_binary.compile_agent(place("agent-shared", agent_binary.NAME), linking="shared")
    compile_ioctl_library(place("ioctl", IOCTL_LIBRARY))


def main(output: Path) -> None:
    output.mkdir(parents=True, exist_ok=True)
    isolate()
    with tempfile.TemporaryDirectory(dir=SOURCE.parent) as directory:
        scratch = Path(directory)
        unpack_source(scratch)
        add_c_programs()
        (SOURCE / "LICENSE-THIRD-PARTY").write_text(licences.collect(SOURCE))
        wheel = build("wheel", SOURCE, scratch)
        # It refuses a symbol that the platform lacks. With --only-plat it claims no older one.
        options = [f"--plat={PLATFORM}", "--only-plat", f"--wheel-dir={scratch / 'checked'}"]
        subprocess.run(["auditwheel", "repair", *options, wheel], check=True)
        (checked,) = (scratch / "checked").iterdir()
        print(shutil.move(checked, output / checked.name))


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]))
    except (LabError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"{logs_as_text(getattr(error, 'logs', {}))}nvmelab: {error}")
