/* Copies of the agent, which may change their identity and leave a mess, and bare system calls. */
#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "agent.h"

/* Makes the next reply from a child our own. */
static int adopt_reply(int child)
{
	struct reply reply;
	char part[65536];

	if (recv(child, &reply, sizeof(reply), MSG_WAITALL) != sizeof(reply))
		return -ECHILD;
	for (size_t left = reply.length; left;) {
		ssize_t got = read(child, part, left < sizeof(part) ? left : sizeof(part));

		if (got <= 0)
			return -ECHILD;
		reply_with(part, got);
		left -= got;
	}
	return reply.result;
}

int process_fork(const struct request *request [[maybe_unused]], char *data [[maybe_unused]])
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
		return -errno;
	pid_t pid = fork();

	if (pid == 0) {
		close(ends[0]);
		change_channel(ends[1]);
		greet();
		return 0;
	}
	int error = pid < 0 ? -errno : 0;

	close(ends[1]);
	if (error || (error = adopt_reply(ends[0]))) {
		close(ends[0]);
		return error;
	}
	return ends[0];
}

int process_relay(const struct request *request, char *frame)
{
	if (send(request->arg[0], frame, request->length, 0) != request->length)
		return -ECHILD;
	return adopt_reply(request->arg[0]);
}

int system_call(const struct request *request, char *data)
{
	uint64_t arg[6];

	if (request->length != sizeof(arg))
		return -EINVAL;
	memcpy(arg, data, sizeof(arg));
	long result = syscall(request->arg[0], arg[0], arg[1], arg[2], arg[3], arg[4], arg[5]);

	return result < 0 ? -errno : result;
}
