"""Passthrough by ioctl, one command at a time."""

from collections.abc import Sequence

from nvmelab.agent import uapi
from nvmelab.agent.batch import Batch
from nvmelab.command import Command, Completion
from nvmelab.paths.kernel_base import PassthroughPath, Transfer


class IoctlPath(PassthroughPath):
    name = "ioctl"

    def send(
        self, node: int, commands: Sequence[Command], admin: bool, timeout_ms: int
    ) -> list[Completion]:
        code = uapi.NVME_IOCTL_ADMIN64_CMD if admin else uapi.NVME_IOCTL_IO64_CMD
        batch = Batch(self.agent)
        steps = []
        for command in commands:
            transfer = Transfer(batch, command)
            argument = batch.buffer_of(transfer.passthru_command(timeout_ms))
            steps.append((transfer, batch.ioctl(node, code, argument), batch.load(argument)))
            transfer.read_back()
        replies = batch.run()
        return [
            transfer.completion(
                replies,
                status_field=replies[call].checked().result,
                result=int.from_bytes(replies[argument].data[uapi.RESULT_OFFSET :], "little"),
            )
            for transfer, call, argument in steps
        ]
