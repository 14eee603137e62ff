/*
 * What a program may do to a ring, its buffers and its descriptors, on a block node or a file of
 * 16 MiB of zeros. Each also holds on Linux's own file.
 */
#include <dirent.h>
#include <poll.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <threads.h>

#include "scenario.h"

static struct io_uring_sqe *sqe;

static void write_block(struct io_uring *ring, int fd, int block)
{
	queue_write(ring, fd, block, block, 0);
	EQUAL(io_uring_submit(ring), 1);
	COMPLETES(ring, block, BLOCK);
	CHECK(holds(fd, block, block + 1));
}

SCENARIO(closing_right_after_submitting)
{
	struct io_uring *ring = new_ring(64, 0);
	int results[64];

	for (int round = 0; round < 20; round++) {
		int fd = must_open(path, O_RDWR);

		for (int i = 0; i < 64; i++)
			queue_write(ring, fd, round * 64 + i, i, 0);
		EQUAL(io_uring_submit(ring), 64);
		close(fd);
		collect(ring, 64, results);
		for (int i = 0; i < 64; i++)
			EQUAL(results[i], BLOCK);
	}
	for (int i = 0, fd = must_open(path, O_RDONLY); i < 20 * 64; i++)
		CHECK(holds(fd, i, i + 1));
}

static int transfer_and_unmap(struct io_uring *ring, int fd, int opcode, char *buffer)
{
	io_uring_prep_rw(opcode, io_uring_get_sqe(ring), fd, buffer, BLOCK, 0);
	EQUAL(io_uring_submit(ring), 1);
	munmap(buffer, BLOCK);
	return next_completion(ring).res;
}

static void *use_buffers_that_go(void *path)
{
	struct io_uring *ring = new_ring(8, 0);
	int fd = must_open(path, O_RDWR);
	/* The pages around it keep the hole too small for anything else. */
	char *buffer = (char *)mmap(NULL, 3 * BLOCK, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + BLOCK;

	write_block(ring, fd, 1);
	for (int i = 0; i < 40; i++) {
		int opcode = i % 2 ? IORING_OP_READ : IORING_OP_WRITE;
		int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;

		CHECK(mmap(buffer, BLOCK, PROT_READ | PROT_WRITE, flags, -1, 0) == buffer);
		int result = transfer_and_unmap(ring, fd, opcode, buffer);

		CHECK(result == BLOCK || result == -EFAULT);
		EQUAL(transfer_and_unmap(ring, fd, opcode, buffer), -EFAULT);
	}
	return NULL;
}

SCENARIO(buffers_that_are_unmapped)
{
	sigset_t all;

	sigfillset(&all);
	sigdelset(&all, SIGALRM);
	sigprocmask(SIG_BLOCK, &all, NULL);
	use_buffers_that_go((void *)path);
}

static sigjmp_buf escape;
static volatile sig_atomic_t caught;

static void note(int signal)
{
	caught = signal;
	if (signal == SIGSEGV)
		siglongjmp(escape, 1);
}

static int status_of_child(void)
{
	int status;

	CHECK(wait(&status) > 0);
	return status;
}

SCENARIO(the_programs_own_signal_handlers)
{
	volatile char *forbidden = mmap(NULL, BLOCK, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct sigaction before;

	signal(SIGSEGV, note);
	CHECK(signal(SIGSYS, note) == SIG_DFL);
	use_buffers_that_go((void *)path);
	EQUAL(caught, 0);
	raise(SIGSYS);
	EQUAL(caught, SIGSYS);
	if (!sigsetjmp(escape, 1))
		*forbidden = 1;
	EQUAL(caught, SIGSEGV);

	sigaction(SIGSEGV, &(struct sigaction){ .sa_handler = SIG_DFL }, &before);
	CHECK(before.sa_handler == note && signal(SIGSYS, SIG_DFL) == note);
	use_buffers_that_go((void *)path);
	if (!fork())
		_exit(*forbidden);
	EQUAL(WTERMSIG(status_of_child()), SIGSEGV);
	if (!fork())
		_exit(raise(SIGSYS));
	EQUAL(WTERMSIG(status_of_child()), SIGSYS);
}

static struct io_uring *common_ring;
static int common_fd;

static void *write_and_exit(void *result)
{
	write_block(common_ring, common_fd, 1);
	pthread_exit(result);
}

static int write_and_return(void *unused [[maybe_unused]])
{
	write_block(common_ring, common_fd, 2);
	return 7;
}

SCENARIO(threads_that_block_every_signal)
{
	pthread_attr_t attributes;
	pthread_t thread;
	thrd_t other;
	sigset_t all;
	void *result;
	int number;

	common_ring = new_ring(8, 0);
	common_fd = must_open(path, O_RDWR);
	sigfillset(&all);
	pthread_attr_init(&attributes);
	pthread_attr_setsigmask_np(&attributes, &all);
	EQUAL(pthread_create(&thread, &attributes, write_and_exit, &all), 0);
	CHECK(!pthread_join(thread, &result) && result == &all);
	EQUAL(thrd_create(&other, write_and_return, NULL), thrd_success);
	CHECK(thrd_join(other, &number) == thrd_success && number == 7);
}

SCENARIO(closing_every_other_descriptor)
{
	struct io_uring *ring = new_ring(8, 0);
	int fd = must_open(path, O_RDWR);

	write_block(ring, fd, 0);
	closefrom(fd + 1);
	write_block(ring, fd, 1);
	EQUAL(syscall(SYS_close_range, fd + 1, ~0U, 0), 0);
	write_block(ring, fd, 2);
	for (int other = fd + 1; other < 1024; other++)
		close(other);
	write_block(ring, fd, 3);
	io_uring_queue_exit(ring);
}

/* Where the drive has the first entry, the library has to see the completions before the program. */
static void write_then_discard(struct io_uring *ring, int slot, int block)
{
	queue_write(ring, slot, block, 1, IOSQE_IO_LINK | IOSQE_FIXED_FILE);
	queue_write(ring, must_open("/dev/null", O_WRONLY), 0, 2, 0);
	EQUAL(io_uring_submit(ring), 2);
	COMPLETES(ring, 1, BLOCK);
	COMPLETES(ring, 2, BLOCK);
}

SCENARIO(a_child_with_its_parents_ring)
{
	struct io_uring *ring = new_ring(8, 0);
	int fd = must_open(path, O_RDWR);

	EQUAL(io_uring_register_files(ring, &fd, 1), 0);
	write_then_discard(ring, 0, 0);
	if (!fork()) {
		write_then_discard(ring, 0, 1);
		write_block(ring, fd, 2);
		io_uring_queue_exit(ring);
		_exit(0);
	}
	EQUAL(status_of_child(), 0);
	CHECK(holds(fd, 1, 2));
}

SCENARIO(a_ring_outlasts_children)
{
	struct io_uring *ring = new_ring(8, 0);
	int fd = must_open(path, O_RDWR);

	write_block(ring, fd, 0);
	if (!vfork()) {
		closefrom(3);
		_exit(0);
	}
	EQUAL(status_of_child(), 0);
	write_block(ring, fd, 1);
	if (!_Fork()) {
		io_uring_queue_exit(ring);
		_exit(0);
	}
	EQUAL(status_of_child(), 0);
	write_block(ring, fd, 2);
}

static int open_descriptors(void)
{
	DIR *list = opendir("/proc/self/fd");
	int count = 0;

	while (readdir(list))
		count++;
	closedir(list);
	return count;
}

SCENARIO(chains_that_are_cancelled_silently)
{
	struct io_uring *ring = new_ring(8, 0);
	int fd = must_open(path, O_RDWR), null = must_open("/dev/null", O_WRONLY), before = 0;
	int failing[] = { must_open("/dev/null", O_RDONLY), must_open(path, O_RDONLY) };
	int never[2], results[2];

	for (int i = 0; i < 20; i++) {
		queue_write(ring, failing[i % 2], 0, 1, IOSQE_IO_LINK | IOSQE_CQE_SKIP_SUCCESS);
		queue_write(ring, fd, 0, 2, IOSQE_IO_LINK);
		queue_write(ring, null, 0, 3, 0);
		EQUAL(io_uring_submit(ring), 3);
		COMPLETES(ring, 1, -EBADF);
		write_block(ring, fd, 1);
		before = before ?: open_descriptors();
	}
	EQUAL(open_descriptors(), before);

	CHECK(!pipe(never));
	io_uring_prep_poll_add(sqe = io_uring_get_sqe(ring), never[0], POLLIN);
	tag(sqe, 1, IOSQE_IO_LINK | IOSQE_CQE_SKIP_SUCCESS);
	queue_write(ring, fd, 0, 2, 0);
	EQUAL(io_uring_submit(ring), 2);
	io_uring_prep_cancel64(sqe = io_uring_get_sqe(ring), 1, 0);
	tag(sqe, 0, 0);
	EQUAL(io_uring_submit(ring), 1);
	collect(ring, 2, results);
	CHECK(results[0] == 0 && results[1] == -ECANCELED && holds(fd, 0, 0));
}

static void publish(struct io_uring *ring)
{
	io_uring_smp_store_release(ring->sq.ktail, ring->sq.sqe_head = ring->sq.sqe_tail);
}

SCENARIO(entering_directly)
{
	struct io_uring *ring = new_ring(1, 0);
	int fd = must_open(path, O_RDWR), copy = dup(ring->ring_fd);

	queue_write(ring, fd, 0, 1, 0);
	publish(ring);
	EQUAL(io_uring_enter(ring->ring_fd, 1, 1, IORING_ENTER_GETEVENTS, NULL), 1);
	EQUAL(io_uring_cq_ready(ring), 1);
	COMPLETES(ring, 1, BLOCK);
	CHECK(holds(fd, 0, 1));

	/* The same entry again, as it is. */
	EQUAL(pwrite(fd, filled(BLOCK, 0), BLOCK, 0), BLOCK);
	ring->sq.sqe_tail++;
	publish(ring);
	EQUAL(syscall(SYS_io_uring_enter, copy, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0), 1);
	COMPLETES(ring, 1, BLOCK);
	CHECK(holds(fd, 0, 1) && !*ring->sq.kdropped);

	EQUAL(io_uring_register_ring_fd(ring), 1);
	write_block(ring, fd, 1);
}

SCENARIO(a_ring_in_the_programs_memory)
{
	struct io_uring_params params = { .flags = IORING_SETUP_NO_MMAP };
	struct io_uring ring;

	CHECK(io_uring_queue_init_mem(8, &ring, &params, filled(4 * BLOCK, 0), 4 * BLOCK) > 0);
	write_block(&ring, must_open(path, O_RDWR), 0);
	io_uring_queue_exit(&ring);
}

SCENARIO(syncing_after_a_drain)
{
	struct io_uring *ring = new_ring(8, 0);
	int fd = must_open(path, O_RDWR);

	for (int i = 0; i < 3; i++) {
		queue_write(ring, fd, i, 1, 0);
		io_uring_prep_fsync(sqe = io_uring_get_sqe(ring), fd, 0);
		tag(sqe, 2, IOSQE_IO_DRAIN);
		EQUAL(io_uring_submit(ring), 2);
		COMPLETES(ring, 1, BLOCK);
		COMPLETES(ring, 2, 0);
	}
}

SCENARIO(linked_entries_at_the_position)
{
	struct io_uring *ring = new_ring(8, 0);
	int fd = fileno(fopen(path, "r+"));

	EQUAL(io_uring_register_files(ring, &fd, 1), 0);
	io_uring_prep_write(sqe = io_uring_get_sqe(ring), fd, filled(BLOCK, 1), BLOCK, -1);
	tag(sqe, 1, IOSQE_IO_LINK);
	io_uring_prep_write(sqe = io_uring_get_sqe(ring), 0, filled(BLOCK, 2), BLOCK, -1);
	tag(sqe, 2, IOSQE_FIXED_FILE);
	EQUAL(io_uring_submit(ring), 2);
	COMPLETES(ring, 1, BLOCK);
	COMPLETES(ring, 2, BLOCK);
	EQUAL(lseek(fd, 0, SEEK_CUR), 2 * BLOCK);
	CHECK(holds(fd, 0, 1) && holds(fd, 1, 2));
}
