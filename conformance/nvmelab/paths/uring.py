"""Passthrough by io_uring, with big entries and many commands in flight."""

from collections.abc import Sequence

from nvmelab.agent import uapi
from nvmelab.agent.batch import Batch
from nvmelab.agent.protocol import or_raise
from nvmelab.command import Command, Completion
from nvmelab.paths.kernel_base import PassthroughPath, Transfer

BIG_ENTRIES = uapi.IORING_SETUP_SQE128 | uapi.IORING_SETUP_CQE32


class UringPath(PassthroughPath):
    name = "uring"

    def send(
        self, node: int, commands: Sequence[Command], admin: bool, timeout_ms: int
    ) -> list[Completion]:
        operation = uapi.NVME_URING_CMD_ADMIN if admin else uapi.NVME_URING_CMD_IO
        batch = Batch(self.agent)
        transfers = [Transfer(batch, command) for command in commands]
        sqes = [
            uapi.command_sqe(node, tag, operation, transfer.passthru_command(timeout_ms))
            for tag, transfer in enumerate(transfers)
        ]
        cqes, replies = self.run_on_ring(batch, BIG_ENTRIES, sqes, transfers)
        return [
            transfer.completion(replies, or_raise(cqe.res), cqe.extra, cqe.arrival)
            for transfer, cqe in zip(transfers, cqes, strict=True)
        ]
