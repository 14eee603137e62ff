"""The base image of the tests that use Docker. It is made from Debian's archive alone."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from nvmelab.bench import debian

BASE = "nvmelab-test-base"
CERTIFICATES = "/usr/local/share/ca-certificates"


def succeeds(*argv):
    return subprocess.run(argv, capture_output=True, check=False).returncode == 0


def output(*argv):
    return subprocess.run(argv, stdout=subprocess.PIPE, text=True, check=True).stdout


def base_image(scratch):
    """Debian 13, which reaches its mirrors as this machine does, but holds no password."""
    if chosen := os.environ.get("NVMELAB_BASE"):
        return chosen
    if not succeeds("docker", "image", "inspect", BASE):
        if not shutil.which("mmdebstrap"):
            assert os.getuid() == 0, "run: sudo apt-get install mmdebstrap"
            output("sh", "-c", "apt-get update && apt-get install --yes mmdebstrap")
        options = ["--variant=minbase"]
        settings = re.findall(r"^Acquire::(?:http|Check).*", output("apt-config", "dump"), re.M)
        options += [f"--aptopt={setting}" for setting in settings if "@" not in setting]
        if Path(CERTIFICATES).is_dir():
            options += [f"--customize-hook=copy-in {CERTIFICATES} /usr/local/share"]
        tree = scratch / "tree.tar"
        output("mmdebstrap", *options, "trixie", tree, debian.mirror())
        output("docker", "import", tree, BASE)
        tree.unlink()
    return BASE
