"""A drive of another machine, which needs only sshd and a shell. One connection does it all."""

import os
import re
import shlex
import shutil
import socket
from collections.abc import Sequence

from nvmelab.bench import agent_binary
from nvmelab.bench.process import Process
from nvmelab.errors import LabError, TargetLost
from nvmelab.safety.permit import Permit
from nvmelab.targets.host import START_SECONDS, HostTarget

FORM = "ssh://[USER@]HOST[:PORT]/dev/nvmeN"
# ssh may hand the names to a ProxyCommand's shell, so they have no character that one would read.
_ADDRESS = re.compile(
    r"//(?:(?P<user>\w[\w.@+-]*)@)?(?:(?P<host>\w[\w.-]*)|\[(?P<ipv6>[0-9a-fA-F:.]+(?:%[\w.-]+)?)\])"
    r"(?::(?P<port>[0-9]{1,5}))?(?P<node>/.+)",
    re.ASCII,
)
_OPTIONS = (
    *("BatchMode=yes", "ConnectTimeout=60", "RequestTTY=no", "RemoteCommand=none"),
    *("ForwardAgent=no", "ForwardX11=no", "ClearAllForwardings=yes"),
    # A firewall may forget a connection that is silent for as long as a format takes.
    *("ServerAliveInterval=30", "ServerAliveCountMax=20"),
)
_SSH_FAILED = 255
_READY = b"nvmelab-wants-its-agent"
_MOST_NOISE = 64 * 1024
# Its arguments are the agent's size and the words of --become. The file is unlinked before it is
# filled, so nothing stays behind. A directory that is mounted noexec fails `test -x`.
_RECEIVER = f"""
machine=$(uname -sm);
if [ "$machine" = "Linux x86_64" ]; then :; else
echo "the agent is for Linux x86_64, but that machine is $machine" >&2; exit 1; fi;
for folder in "${{TMPDIR:-/tmp}}" /var/tmp /dev/shm "$HOME"; do
file=$(mktemp "$folder/nvmelab-agent.XXXXXX") || continue;
if chmod 700 "$file" && [ -x "$file" ]; then break; fi;
rm -f "$file"; file=; done;
if [ -z "$file" ]; then
echo "no program can be run from /tmp, /var/tmp, /dev/shm or the home directory" >&2; exit 1; fi;
exec 3<"$file" 4>"$file"; rm -f "$file";
echo {_READY.decode()}; head -c "$1" >&4 || exit; exec 4>&-;
shift; "$@" "/proc/$$/fd/3"; exit
""".replace("\n", " ")  # Some login shells take no line break within quotes.


class SshTarget(HostTarget):
    def __init__(self, address: str, permit: Permit, become: Sequence[str] = ()) -> None:
        """`address` is what follows "ssh:"."""
        parts = _ADDRESS.fullmatch(address)
        if not parts or not 0 < int(parts["port"] or 22) < 1 << 16:
            # It is not repeated, since it may hold a password.
            raise LabError(
                f"write the target as {FORM}, with no password, and names of letters, digits, "
                "dots and dashes"
            )
        super().__init__(f"ssh:{address}", parts["node"], permit, become)
        self._destination = [
            *(("-l", parts["user"]) if parts["user"] else ()),
            *(("-p", parts["port"]) if parts["port"] else ()),
            *("--", parts["host"] or parts["ipv6"]),
        ]

    def start_agent(self, channel: socket.socket) -> Process:
        size = agent_binary.for_host().stat().st_size
        remote = shlex.join(["sh", "-c", _RECEIVER, "sh", str(size), *self.become])
        options = [f"-o{option}" for option in _OPTIONS]
        return Process("ssh", [*_client(), *options, *self._destination, remote], channel=channel)

    def deliver_agent(self, channel: socket.socket) -> None:
        channel.settimeout(START_SECONDS)
        # A shell's start-up files may print first. Nothing follows until the agent is whole.
        heard = b""
        while not heard.endswith(_READY + b"\n"):
            if not (part := channel.recv(4096)) or len(heard) > _MOST_NOISE:
                raise TargetLost("the login did not give a shell")
            heard += part
        channel.sendall(agent_binary.for_host().read_bytes())

    def advice(self, process: Process) -> str:
        if process.wait(0) != _SSH_FAILED:
            return ""
        command = shlex.join([*_client(), *self._destination, "true"])
        return f" (`{command}` has to work without asking anything)"


def _client() -> list[str]:
    try:
        words = shlex.split(os.environ.get("NVMELAB_SSH", "")) or ["ssh"]
    except ValueError as error:
        raise LabError(f"NVMELAB_SSH is not a command line: {error}") from error
    if not shutil.which(words[0]):
        raise LabError(f"there is no program {words[0]!r}: install OpenSSH, or set NVMELAB_SSH")
    return words
