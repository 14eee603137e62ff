/* System calls by instructions of the program's own, which are trapped if it has liburing linked in. */
#include <signal.h>
#include <sys/mman.h>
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

/* The bytes after its `syscall` make a jump from there land a gigabyte on, where nothing is. */
__attribute__((noinline)) static long enter_or_other(long number, long fd, const unsigned char **site)
{
	register long flags __asm__("r10") = IORING_ENTER_GETEVENTS, mask __asm__("r8") = 0, size __asm__("r9") = 8;
	register double vector __asm__("xmm0") = 1.5;
	long submit = 1, wait = 1, same_fd = fd;

	__asm__ volatile(".balign 16; 1: syscall; .byte 0x0f, 0x1f, 0x40, 0; lea 1b(%%rip), %%rcx"
			 : "+a"(number), "=&c"(*site), "+D"(fd), "+S"(submit), "+d"(wait), "+r"(flags),
			   "+r"(mask), "+r"(size), "+x"(vector)
			 :
			 : "r11", "memory");
	CHECK(vector == 1.5 && fd == same_fd && submit == 1 && wait == 1 &&
	      flags == IORING_ENTER_GETEVENTS && mask == 0 && size == 8);
	return number;
}

SCENARIO(a_frequent_call_becomes_a_jump)
{
	struct io_uring *ring = new_ring(8, 0);
	int fd = must_open(path, O_RDWR);
	const unsigned char *site;

	for (int i = 0; i < 2000; i++) {
		queue_write(ring, fd, i, i, 0);
		io_uring_smp_store_release(ring->sq.ktail, ring->sq.sqe_head = ring->sq.sqe_tail);
		EQUAL(enter_or_other(SYS_io_uring_enter, ring->ring_fd, &site), 1);
		COMPLETES(ring, i, BLOCK);
	}
	CHECK(holds(fd, 1999, 2000));
	EQUAL(enter_or_other(SYS_getpid, 0, &site), getpid());
	/* Now and then the heap has been put there. */
	if (site[0] != 0xe9)
		CHECK(!msync((void *)((long)(site + 5 + 0x401f0f00) & -BLOCK), BLOCK, MS_ASYNC));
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
