"""What can be known of the image without building it."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
DOCKERFILE = (CHECKOUT / "docker/Dockerfile").read_text().replace("\\\n", "")


def copied(text):
    """The patterns that it copies from the checkout."""
    return " ".join(re.findall(r"^COPY (?!--from)(.*) \S+$", text, re.M)).split()


def test_all_that_it_copies_exists():
    assert [pattern for pattern in copied(DOCKERFILE) if not any(CHECKOUT.glob(pattern))] == []


def test_it_copies_what_the_package_links_to():
    links = filter(Path.is_symlink, (CHECKOUT / "conformance/nvmelab").iterdir())

    assert {str(link.resolve().relative_to(CHECKOUT)) for link in links} <= set(copied(DOCKERFILE))


def test_the_rust_layer_has_the_python_that_fetches_libvfio_user(tmp_path):
    for name in copied(DOCKERFILE.partition("cargo build")[0]):
        if name.startswith("conformance/") and (CHECKOUT / name).is_dir():
            shutil.copytree(CHECKOUT / name, tmp_path / name)
        elif name.endswith(".py"):
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, tmp_path / name)

    alone = [sys.executable, "-E", "-S", "-c", "import nvmelab.bench.libvfio_user"]
    done = subprocess.run(alone, cwd=tmp_path / "conformance", capture_output=True, check=False)

    assert done.returncode == 0, done.stderr.decode()
