/* System calls by instructions of the program's own, which are trapped if it has liburing linked in. */
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "scenario.h"

__attribute__((always_inline)) static inline long own_call(long number, long a, long b, long c, long d)
{
	register long r10 __asm__("r10") = d;

	__asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10) : "rcx", "r11", "memory");
	return number;
}

SCENARIO(other_calls_keep_their_effects)
{
	struct io_uring *ring = new_ring(8, 0);
	stack_t stack = { .ss_sp = filled(1 << 16, 0), .ss_size = 1 << 16 }, found;
	int fd = must_open(path, O_RDWR), status;
	sigset_t set;

	errno = 0;
	EQUAL(own_call(SYS_close, 999, 0, 0, 0), -EBADF);
	EQUAL(errno, 0);
	EQUAL(own_call(SYS_sigaltstack, (long)&stack, 0, 0, 0), 0);
	CHECK(!sigaltstack(NULL, &found) && found.ss_sp == stack.ss_sp);
	sigfillset(&set);
	sigdelset(&set, SIGALRM);
	EQUAL(own_call(SYS_rt_sigprocmask, SIG_BLOCK, (long)&set, 0, 8), 0);
	sigemptyset(&set);
	CHECK(!sigprocmask(SIG_BLOCK, NULL, &set) && sigismember(&set, SIGUSR1));
	queue_write(ring, fd, 0, 1, 0);
	EQUAL(io_uring_submit(ring), 1);
	COMPLETES(ring, 1, BLOCK);

	if (!own_call(SYS_vfork, 0, 0, 0, 0))
		own_call(SYS_exit, 3, 0, 0, 0);
	CHECK(wait(&status) > 0 && WEXITSTATUS(status) == 3);
	queue_write(ring, must_open(path, O_RDWR), 1, 2, 0);
	EQUAL(io_uring_submit(ring), 1);
	COMPLETES(ring, 2, BLOCK);
}

SCENARIO(nothing_is_claimed_without_need)
{
	unsigned long action[4];

	CHECK(holds(must_open(path, O_RDONLY), 0, 0));
	for (int signal = 1; signal < 32; signal++)
		CHECK(!own_call(SYS_rt_sigaction, signal, 0, (long)action, 8) && action[0] <= (long)SIG_IGN);
}

SCENARIO(a_ring_by_a_number_in_a_variable)
{
	static volatile long number = SYS_io_uring_setup;

	CHECK(own_call(number, 8, (long)&(struct io_uring_params){ 0 }, 0, 0) >= 0);
	must_open(path, O_RDWR);
}
