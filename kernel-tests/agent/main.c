/* The agent: makes system calls for a client on its standard input and output. */
#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/utsname.h>

#include "agent.h"

static handler *const handlers[] = {
	[OP_STORE] = arena_store,
	[OP_FILL] = arena_fill,
	[OP_LOAD] = arena_load,
	[OP_OPEN] = file_open,
	[OP_CLOSE] = file_close,
	[OP_IOCTL] = file_ioctl,
	[OP_DRAIN] = file_drain,
	[OP_READ_FILES] = read_files,
	[OP_RING_OPEN] = ring_open,
	[OP_RING_SUBMIT] = ring_submit,
	[OP_MAP] = arena_map,
	[OP_SYSCALL] = system_call,
	[OP_FORK] = process_fork,
	[OP_RELAY] = process_relay,
	[OP_RUN] = run_program,
};

void greet(void)
{
	struct greeting greeting;
	struct utsname system;

	map_arena(&greeting);
	uname(&system);
	memcpy(greeting.kernel_release, system.release, sizeof(greeting.kernel_release));
	reply_with(&greeting, sizeof(greeting));
}

int main(void)
{
	signal(SIGPIPE, SIG_IGN);
	greet();
	send_reply(0);
	for (;;) {
		struct request request;
		char *data = receive(&request);

		if (request.operation <= OP_RUN)
			send_reply(handlers[request.operation](&request, data));
		else if (request.operation > OP_KILL)
			send_reply(-ENOSYS);
	}
}
