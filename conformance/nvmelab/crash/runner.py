"""A program of its own, which runs commands where they see a state, and leaves no process behind.

Its arguments are a directory and another to mount over it, or two empty ones; and then either the
descriptor of a socket with requests, or `--` and a command to become. It imports nothing of
nvmelab's, so that it starts quickly.
"""

import contextlib
import ctypes
import json
import os
import select
import signal
import socket
import sys
import time
from pathlib import Path
from typing import Any

_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_BIND, _MS_REC, _MS_SLAVE = 0x1000, 0x4000, 0x80000
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_SYS_PIDFD_OPEN = 434
_APPEND = os.O_WRONLY | os.O_CREAT | os.O_APPEND
_IGNORED = signal.SIGPIPE, signal.SIGXFSZ
"""Python ignores these, which other programs do not expect."""
_TAIL = 32 << 10
NOT_FOUND = 127
_libc = ctypes.CDLL(None, use_errno=True)


def _require(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _pidfd_open(pid: int) -> int:
    """`os` lacks this in a Python that was built for an old glibc."""
    descriptor: int = _libc.syscall(*map(ctypes.c_long, (_SYS_PIDFD_OPEN, pid, 0)))
    _require(descriptor < 0)
    return descriptor


def _cover(directory: str, replacement: str) -> None:
    """From now on this process and its children see one directory in the place of the other."""
    user, group, here = os.geteuid(), os.getegid(), Path.cwd()
    if _libc.unshare(_CLONE_NEWNS):
        _require(_libc.unshare(_CLONE_NEWNS | _CLONE_NEWUSER))
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    _require(_libc.mount(None, b"/", None, _MS_REC | _MS_SLAVE, None))
    _require(_libc.mount(os.fsencode(replacement), os.fsencode(directory), None, _MS_BIND, None))
    os.chdir(here)


def _end_children() -> None:
    """Orphans become this process's, so daemons are ended too."""
    with contextlib.suppress(ChildProcessError):
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                for listing in Path("/proc/self/task").glob("*/children"):
                    for child in listing.read_text().split():
                        os.kill(int(child), signal.SIGKILL)
                os.wait()


def _run(request: dict[str, Any], variables: dict[bytes, bytes]) -> tuple[int | None, bytes]:
    """The exit status, or None if the time ran out; and the end of what it has said."""
    deadline = request["timeout"] and time.monotonic() + request["timeout"]
    with contextlib.ExitStack() as stack:
        stack.callback(_end_children)
        log, errors = os.pipe()
        stack.callback(os.close, log)
        stack.callback(os.close, errors)
        actions: list[tuple[Any, ...]] = [(os.POSIX_SPAWN_DUP2, errors, n) for n in (1, 2)]
        if request["input"]:
            actions.append((os.POSIX_SPAWN_OPEN, 0, request["input"], os.O_RDONLY, 0))
        if request["out"]:
            actions.append((os.POSIX_SPAWN_OPEN, 1, request["out"], _APPEND, 0o666))
        argv = request["argv"]
        try:
            # A check may have replaced the directory that this process was in.
            os.chdir(request["cwd"])
            child = os.posix_spawnp(
                argv[0], argv, variables, file_actions=actions, setsigdef=_IGNORED
            )
        except OSError as error:
            return NOT_FOUND, os.fsencode(f"{error.filename}: {error.strerror}")
        stack.callback(os.close, watch := _pidfd_open(child))
        text = b""
        while not deadline or time.monotonic() < deadline:
            ready = select.select(
                [log, watch], [], [], deadline and max(0, deadline - time.monotonic())
            )[0]
            if log in ready:
                # One read empties the pipe.
                text = (text + os.read(log, 1 << 20))[-_TAIL:]
            if watch in ready:
                status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
                return (status if status >= 0 else 128 - status), text
        os.kill(child, signal.SIGKILL)
        return None, text


def main() -> None:
    directory, replacement, channel, *command = sys.argv[1:]
    try:
        if directory:
            _cover(directory, replacement)
    except OSError as error:
        sys.exit(
            f"cannot put a copy in the place of {directory}: {error.strerror}. It takes root or "
            "user namespaces; in a container, give --cap-add SYS_ADMIN"
        )
    if channel == "--":
        for number in _IGNORED:
            signal.signal(number, signal.SIG_DFL)
        try:
            os.execvp(command[0], command)
        except OSError as error:
            print(f"nvmelab: {command[0]}: {error.strerror}", file=sys.stderr)
            sys.exit(NOT_FOUND)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
    _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1)
    os.set_inheritable(int(channel), False)
    variables = dict(os.environb)
    with socket.socket(fileno=int(channel)) as connection, connection.makefile("rb") as requests:
        for request in requests:
            status, text = _run(json.loads(request), variables)
            connection.sendall(json.dumps([status, text.decode(errors="replace")]).encode() + b"\n")


if __name__ == "__main__":
    main()
