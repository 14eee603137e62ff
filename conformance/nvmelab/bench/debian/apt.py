"""Runs the host's apt on a private state, as any user, to choose versions and to download.

The address of a mirror or a proxy may hold a password. So apt's settings and sources are files in
memory, and its messages are filtered.
"""

import contextlib
import email.utils
import itertools
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

from nvmelab import linux
from nvmelab.bench import cache
from nvmelab.bench.debian import credentials, deb, mirrors
from nvmelab.bench.debian.lock import Pin, PinSet, Request
from nvmelab.bench.process import run_tool, spawn
from nvmelab.errors import LabError

PROGRAMS = ("apt-get", "apt-cache", "apt-config")
KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
PROGRESS_SECONDS = 5
_SNAPSHOT_DELAY = timedelta(days=1)
"""A snapshot is the last that was taken before its date, so it must follow the lists' own date."""

# How this machine reaches a mirror. Its hooks, sources and pins are left behind.
_INHERITED = re.compile(
    r"Acquire::(https?::|Retries|ForceIPv|Check-Valid-Until|Check-Date)", re.IGNORECASE
)
_PROXY_SETTING = re.compile(r'(Acquire::https?::Proxy(?:::\S+)? ")(.*)(";)', re.IGNORECASE)
_ACTIONS = {"Inst": "unpack", "Conf": "configure", "Remv": "remove"}
_PROXY_VARIABLES = ("http_proxy", "https_proxy")
# Paths are relative to the state directory, since apt.conf cannot quote every path.
_SETTINGS = """
Dir::State "./"; Dir::State::status "./status"; Dir::Cache "./"; Dir::Log "./";
Dir::Etc::main "/dev/null"; Dir::Etc::parts "./none";
Dir::Etc::sourceparts "./none";
Dir::Etc::preferences "./none/none"; Dir::Etc::preferencesparts "./none";
APT::Architecture "amd64"; APT::Architectures { "amd64"; };
APT::Install-Recommends "false"; APT::Get::Assume-Yes "true"; APT::Update::Error-Mode "any";
Acquire::Languages "none"; Acquire::Retries "3"; Debug::NoLocking "true";
APT::Sandbox::User "root"; // Or root would download as a user who cannot reach the cache.
"""


def is_installed() -> bool:
    return all(map(shutil.which, PROGRAMS))


def lacking() -> str | None:
    """Why this host cannot choose versions, if it cannot."""
    if not is_installed():
        return "apt is not installed"
    return None if KEYRING.exists() else "the package debian-archive-keyring is not installed"


class _Apt:
    def __init__(self, state: Path, sources: Sequence[str]) -> None:
        self._state, self._sources = state, sources
        for directory in ("lists/partial", "archives/partial", "none"):
            (state / directory).mkdir(parents=True, exist_ok=True)
        (state / "status").touch()

    def query(self, *argv: str) -> str:
        with self._process_options() as options:
            try:
                return run_tool(argv, **options).decode(errors="replace")
            except LabError as error:
                error.logs = {title: credentials.removed(log) for title, log in error.logs.items()}
                raise

    def fetch(self, *arguments: str) -> str | None:
        """Run apt-get, with progress. Returns its messages if it fails."""
        with tempfile.TemporaryFile() as log, self._process_options() as options:
            apt = spawn(
                ["apt-get", *arguments], stdin=subprocess.DEVNULL, stdout=log, stderr=log, **options
            )
            try:
                self._show_progress(apt)
            finally:
                apt.kill()
            log.seek(0)
            return credentials.removed(log.read().decode(errors="replace")) if apt.wait() else None

    @contextlib.contextmanager
    def _process_options(self) -> Iterator[dict[str, Any]]:
        """What `Popen` needs to run one of apt's programs on the private state."""
        with contextlib.ExitStack() as stack:
            sources = stack.enter_context(_in_memory(self._sources))
            own = f'Dir::Etc::sourcelist "/proc/self/fd/{sources}";'
            settings = stack.enter_context(_in_memory([_SETTINGS, own, *_host_settings()]))
            env = os.environ | {"APT_CONFIG": f"/proc/self/fd/{settings}", "LC_ALL": "C"}
            env |= {
                name: credentials.encoded(env[name]) for name in _PROXY_VARIABLES if name in env
            }
            yield {"cwd": self._state, "env": env, "pass_fds": (sources, settings)}

    def _show_progress(self, apt: subprocess.Popen[bytes]) -> None:
        before = cache.bytes_under(self._state)
        while True:
            with contextlib.suppress(subprocess.TimeoutExpired):
                apt.wait(PROGRESS_SECONDS)
                return
            fetched = max(0, cache.bytes_under(self._state) - before)
            cache.progress(f"  fetching: {fetched / 1e6:.0f} MB so far")


def download(address: str, pins: Sequence[Pin], directory: Path) -> str:
    """Put those that the mirror has in the directory, as NAME.deb. Returns what went wrong.

    The pins take the place of the mirror's lists, which are not fetched.
    """
    with tempfile.TemporaryDirectory(dir=directory) as name:
        apt = _Apt(state := Path(name), [f"deb [trusted=yes] {_in_sources(address)} pinned main"])
        where = ("--no-release-info", "--format", "$(FILENAME)", "Architecture: amd64")
        listed = apt.query("apt-get", "indextargets", *where, "Identifier: Packages")
        (state / "lists" / Path(listed.strip()).name).write_text(
            "".join(
                f"Package: {pin.package}\nVersion: 0\nArchitecture: amd64\nFilename: {pin.file}\n"
                f"Size: {pin.size}\nSHA256: {pin.sha256}\n\n"
                for pin in pins
            )
        )
        log = apt.fetch("download", *(f"{pin.package}=0" for pin in pins))
        for file in state.glob("*_0_amd64.deb"):
            file.rename(directory / f"{file.name.partition('_')[0]}.deb")
    return log or ""


class Archive:
    """One suite as its mirror has it today. apt checks the signature and every checksum."""

    def __init__(self, suite: str, state: Path, sources: bool) -> None:
        self._suite, self._state = suite, state
        self._suites = list(dict.fromkeys([suite, suite.removesuffix("-backports")]))
        lines = [_source_line("deb", each) for each in self._suites]
        self._apt = _Apt(state, [*lines, _source_line("deb-src", suite)] if sources else lines)

    def resolve(self, request: Request, installed: Path | None = None) -> PinSet:
        """Choose the versions. `installed` is dpkg's status file of the system to add them to."""
        plan = self._plan(request.packages, installed) if request.packages else []
        chosen = [f"{name}={version}" for verb, name, version in plan if verb == "Inst"]
        alone = list(request.alone)
        for package in alone if request.follow else ():
            followed = (d for d in self.dependencies(package) if re.match(request.follow, d))
            alone += [name for name in dict.fromkeys(followed) if name not in alone]
        alone = alone[len(request.alone) :] if request.follow else alone
        pins = self._pins([*chosen, *(f"{package}/{self._suite}" for package in alone)])
        steps = [
            " ".join([_ACTIONS[verb], *(f"{n}.deb" if verb == "Inst" else n for _, n, _ in group)])
            for verb, group in itertools.groupby(plan, lambda step: step[0])
        ]
        snapshots = {suite: self._snapshot(suite) for suite in {pin.suite for pin in pins}}
        return PinSet(str(request), pins, snapshots, tuple(steps) if request.for_dpkg else ())

    def dependencies(self, package: str) -> list[str]:
        """The names of the packages that this one depends on directly."""
        listing = self._apt.query("apt-cache", "depends", "--important", f"{package}/{self._suite}")
        return re.findall(r"Depends: ([\w.+-]+)", listing)

    def unpack(self, packages: Sequence[str], tree: Path) -> None:
        """Unpack just these packages."""
        self._fetch("download", *(f"{package}/{self._suite}" for package in packages))
        _unpack_and_remove(self._state, tree)

    def unpack_with_dependencies(self, packages: Sequence[str], tree: Path) -> None:
        """Unpack these packages and all that they need. No maintainer script is run."""
        chosen = (f"{package}/{self._suite}" for package in packages)
        self._fetch("install", "--download-only", "--target-release", self._suite, *chosen)
        _unpack_and_remove(self._state / "archives", tree)

    def upstream_source(self, package: str, directory: Path) -> Path:
        """Fetch the upstream tarball of a source package. The archive must have `sources`."""
        self._fetch("source", "--download-only", "--only-source", f"{package}/{self._suite}")
        (tarball,) = self._state.glob(f"{package}_*.orig.tar.??")
        return Path(shutil.move(tarball, directory))

    def update(self) -> None:
        self._fetch("update")

    def discard_downloads(self) -> None:
        """Keep only the package lists, which spare the next use a download."""
        for pattern in ("*_*", "*pkgcache.bin", "archives/*.deb"):
            for file in self._state.glob(pattern):
                file.unlink()

    def _plan(self, packages: Sequence[str], installed: Path | None) -> list[tuple[str, str, str]]:
        """apt's steps, in its order: the verb, the package, and the version that it installs."""
        options = ["--option", f"Dir::State::status={installed}"] if installed else []
        # Otherwise apt takes a name that has a dot or a plus, and is no package's, for a pattern.
        options += ["--option", "APT::Cmd::Pattern-Only=true", "--target-release", self._suite]
        try:
            plan = self._apt.query("apt-get", "--simulate", *options, "install", *packages)
        except LabError as error:
            raise LabError(
                f"Debian {self._suite} cannot provide {', '.join(packages)}: "
                "correct the name, or leave out the package that apt complains of",
                error.logs,
            ) from None
        return re.findall(r"^(Inst|Conf|Remv) (\S+)(?: \[\S+\])?(?: \((\S+))?", plan, re.MULTILINE)

    def _pins(self, chosen: Sequence[str]) -> tuple[Pin, ...]:
        if not chosen:
            return ()
        records = self._apt.query("apt-cache", "show", *chosen).strip().split("\n\n")
        found = [dict(re.findall(r"^(\w+): (.*)", record, re.MULTILINE)) for record in records]
        table = self._apt.query("apt-cache", "madison", *(each["Package"] for each in found))
        rows = re.findall(r"^ *(\S+) \| +(\S+) \| .* (\S+)/main \S+ Packages$", table, re.MULTILINE)
        suites = {(package, version): suite for package, version, suite in rows}
        pins = {
            (name := each["Package"]): Pin(
                package=name,
                version=each["Version"],
                suite=suites[name, each["Version"]],
                file=each["Filename"],
                size=int(each["Size"]),
                sha256=each["SHA256"],
            )
            for each in found
        }
        return tuple(sorted(pins.values()))

    def _snapshot(self, suite: str) -> str:
        release = next(self._state.glob(f"lists/*_dists_{suite}_*Release")).read_text()
        (date,) = re.findall(r"^Date: (.*)", release, re.MULTILINE)
        return f"{email.utils.parsedate_to_datetime(date) + _SNAPSHOT_DELAY:%Y%m%dT%H%M%SZ}"

    def _fetch(self, *arguments: str) -> None:
        if (log := self._apt.fetch(*arguments)) is not None:
            raise LabError(
                f"cannot fetch Debian {self._suite} from {mirrors.mirror(self._suite)}: check the "
                "network and apt's proxy settings, update the package debian-archive-keyring, or "
                f"set {mirrors.VARIABLE} or {mirrors.variable_of(self._suite)} to another mirror",
                {"apt": log},
            )


@contextlib.contextmanager
def archive(suite: str, sources: bool = False) -> Iterator[Archive]:
    """Sole use of a suite, such as "trixie-backports", with fresh package lists.

    `sources` adds the list of source packages.
    """
    if reason := lacking():
        raise LabError(
            f"cannot choose versions from Debian {suite}, since {reason}: use a Debian or Ubuntu "
            "host with that package. The lock file that `nvmelab cache lock` or `nvmelab cache "
            "refresh` writes there then works on any host"
        )
    with cache.locked(f"{cache.APT}-{suite}", f"Debian {suite}"):
        opened = Archive(suite, cache.root() / cache.APT / suite, sources)
        opened.discard_downloads()
        opened.update()
        yield opened
        opened.discard_downloads()


def _unpack_and_remove(directory: Path, tree: Path) -> None:
    debs = list(directory.glob("*.deb"))
    deb.unpack(debs, tree)
    for file in debs:
        file.unlink()


def _source_line(kind: str, suite: str) -> str:
    options = f"signed-by={KEYRING}" + (" check-valid-until=no" if mirrors.is_frozen(suite) else "")
    return f"{kind} [{options}] {_in_sources(mirrors.address(suite))} {suite} main"


def _in_sources(address: str) -> str:
    """apt decodes a line of its sources once, and then the login in it once more."""
    login, at, rest = address.rpartition("@")
    return f"{login.replace('%', '%25')}{at}{rest}"


def _host_settings() -> list[str]:
    lines = filter(_INHERITED.match, os.fsdecode(run_tool(["apt-config", "dump"])).splitlines())
    return [_PROXY_SETTING.sub(lambda m: m[1] + credentials.encoded(m[2]) + m[3], s) for s in lines]


@contextlib.contextmanager
def _in_memory(lines: Sequence[str]) -> Iterator[int]:
    """The descriptor of a file that is in no directory, and so cannot be left behind."""
    with os.fdopen(linux.memfd_create("apt"), "wb") as file:
        file.write(os.fsencode("\n".join([*lines, ""])))
        file.flush()
        yield file.fileno()
