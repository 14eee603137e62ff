"""A small Debian archive in a directory, whose packages can move on as Debian's do."""

import hashlib
import os
import shutil

from nvmelab.bench.debian import apt
from nvmelab.bench.process import run_tool

# Nobody has signed it. test_cache.py shows that apt would refuse it.
UNSIGNED = 'Acquire::AllowInsecureRepositories "true"; APT::Get::AllowUnauthenticated "true";'


def build_deb(file, package, version, depends="", fill=None):
    """By default it has one file, named after the package, with the version in it."""
    tree = file.with_suffix(".tree")
    (tree / "DEBIAN").mkdir(parents=True)
    (tree / "DEBIAN").chmod(0o755)
    control = f"Package: {package}\nVersion: {version}\nArchitecture: amd64\n"
    control += f"Depends: {depends}\n" if depends else ""
    (tree / "DEBIAN/control").write_text(control)
    (fill or (lambda tree: (tree / package).write_text(version)))(tree)
    run_tool(["dpkg-deb", "-z1", "--build", tree, file])
    shutil.rmtree(tree)
    return control


def publish(top, suite, *packages):
    """Each package is the arguments of `build_deb`. The suite's earlier files are dropped."""
    shutil.rmtree(top / "pool" / suite, ignore_errors=True)
    listing = ""
    for package, version, *more in packages:
        name = f"pool/{suite}/{package}_{version.split(':')[-1]}_amd64.deb"
        listing += build_deb(top / name, package, version, *more)
        data = (top / name).read_bytes()
        listing += f"Filename: {name}\nSize: {len(data)}\n"
        listing += f"SHA256: {hashlib.sha256(data).hexdigest()}\n\n"
    index = "main/binary-amd64/Packages"
    (top / "dists" / suite / index).parent.mkdir(parents=True, exist_ok=True)
    (top / "dists" / suite / index).write_text(listing)
    (top / "dists" / suite / "Release").write_text(
        f"Codename: {suite}\nComponents: main\nArchitectures: amd64\n"
        "Date: Sat, 01 Jan 2000 00:00:00 UTC\nSHA256:\n"
        f" {hashlib.sha256(listing.encode()).hexdigest()} {len(listing)} {index}\n"
    )


def isolate(directory, monkeypatch):
    """Nothing of this machine's mirrors, proxies, cache or lock is used. Returns apt's settings."""
    for name in [n for n in os.environ if "MIRROR" in n or n.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.delenv("NVMELAB_LOCK", raising=False)
    monkeypatch.chdir(directory)
    monkeypatch.setenv("NVMELAB_CACHE", str(directory / "cache"))
    monkeypatch.setenv("NVMELAB_MIRROR", f"file:{directory}/mirror")
    monkeypatch.setenv("APT_CONFIG", str(settings := directory / "host.conf"))
    monkeypatch.setattr(apt, "_SETTINGS", apt._SETTINGS + UNSIGNED)
    monkeypatch.setattr("nvmelab.bench.debian.lock._adopted", None)
    settings.write_text('Dir::Etc::main "/dev/null"; Dir::Etc::parts "/dev/null";')
    return settings
