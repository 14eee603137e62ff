/* A block node or a file of 16 MiB of zeros, in several hands. Each also holds on Linux's own file. */
#include <pthread.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "scenario.h"

static void expect_success_of_child(void)
{
	int status;

	CHECK(wait(&status) > 0 && status == 0);
}

SCENARIO(writers_at_one_position)
{
	int fd = must_open(path, O_RDWR), child = fork();
	char *back = filled(8000, 0);

	for (int i = 0; i < 250; i++)
		EQUAL(write(fd, "xxxxxxxxxxxxxxxx", 16), 16);
	if (!child)
		_exit(0);
	expect_success_of_child();

	EQUAL(lseek(fd, 0, SEEK_CUR), 8000);
	EQUAL(pread(fd, back, 8000, 0), 8000);
	CHECK(is_all(back, 8000, 'x'));
}

SCENARIO(entries_at_one_position)
{
	struct io_uring *ring = new_ring(8, 0);
	int fd = must_open(path, O_RDWR), results[4];
	char *data = filled(4 * BLOCK, 5), *back = filled(4 * BLOCK, 0);

	for (int i = 0; i < 4; i++) {
		struct io_uring_sqe *sqe = io_uring_get_sqe(ring);

		io_uring_prep_write(sqe, fd, data, BLOCK, -1);
		tag(sqe, i, 0);
	}
	EQUAL(io_uring_submit(ring), 4);
	collect(ring, 4, results);

	EQUAL(pread(fd, back, 4 * BLOCK, 0), 4 * BLOCK);
	CHECK(is_all(back, 4 * BLOCK, 5));
	EQUAL(lseek(fd, -10, SEEK_END), (16 << 20) - 10);
	EQUAL(read(fd, back, BLOCK), 10);
	EQUAL(lseek(fd, 0, SEEK_CUR), 16 << 20);
}

SCENARIO(a_child_without_fork_handlers)
{
	int fd = must_open(path, O_RDWR);
	char byte;

	EQUAL(write(fd, "pc", 2), 2);
	int is_child = !_Fork();

	for (int i = 0; i < 200; i++)
		CHECK(pread(fd, &byte, 1, is_child) == 1 && byte == "pc"[is_child]);
	if (is_child)
		_exit(0);
	expect_success_of_child();
}

SCENARIO(a_descriptor_from_a_socket)
{
	struct io_uring *ring = new_ring(8, 0);
	struct {
		struct cmsghdr header;
		int fd;
	} rights = { { CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS }, must_open(path, O_RDONLY) };
	struct msghdr message = { .msg_control = &rights, .msg_controllen = sizeof(rights) };
	int ends[2];
	char back[5];

	EQUAL(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends), 0);
	EQUAL(sendmsg(ends[0], &message, 0), 0);
	EQUAL(recvmsg(ends[1], &message, 0), 0);

	io_uring_prep_read(io_uring_get_sqe(ring), rights.fd, back, 5, 0);
	EQUAL(io_uring_submit(ring), 1);
	EQUAL(next_completion(ring).res, 5);
}

static void *await_two(void *ring)
{
	struct __kernel_timespec patience = { .tv_sec = 120 };
	struct io_uring_cqe *cqe;

	for (int i = 0; i < 2; i++) {
		EQUAL(io_uring_wait_cqe_timeout(ring, &cqe, &patience), 0);
		io_uring_cqe_seen(ring, cqe);
	}
	return NULL;
}

SCENARIO(a_thread_that_was_waiting_already)
{
	struct io_uring *ring = new_ring(8, 0);
	struct io_uring_sqe *sqe = io_uring_get_sqe(ring);
	struct __kernel_timespec pause = { .tv_nsec = 20000000 };
	pthread_t waiter;
	char byte;

	pthread_create(&waiter, NULL, await_two, ring);
	usleep(50000);
	io_uring_prep_timeout(sqe, &pause, 0, IORING_TIMEOUT_ETIME_SUCCESS);
	tag(sqe, 1, IOSQE_IO_LINK);
	io_uring_prep_read(io_uring_get_sqe(ring), must_open(path, O_RDONLY), &byte, 1, 0);
	EQUAL(io_uring_submit(ring), 2);
	pthread_join(waiter, NULL);
}

SCENARIO(a_cancelled_update_of_files)
{
	struct io_uring *ring = new_ring(8, 0);
	struct io_uring_sqe *sqe = io_uring_get_sqe(ring);
	int fd = must_open(path, O_RDWR), sink = must_open("/dev/null", O_WRONLY);
	char byte;

	EQUAL(io_uring_register_files(ring, &sink, 1), 0);
	io_uring_prep_read(sqe, 999999, &byte, 1, 0);
	tag(sqe, 1, IOSQE_IO_LINK);
	io_uring_prep_files_update(sqe = io_uring_get_sqe(ring), &fd, 1, 0);
	tag(sqe, 2, 0);
	EQUAL(io_uring_submit(ring), 2);
	COMPLETES(ring, 1, -EBADF);
	COMPLETES(ring, 2, -ECANCELED);

	io_uring_prep_write(sqe = io_uring_get_sqe(ring), 0, "x", 1, 0);
	tag(sqe, 3, IOSQE_FIXED_FILE);
	EQUAL(io_uring_submit(ring), 1);
	COMPLETES(ring, 3, 1);
	CHECK(read(fd, &byte, 1) == 1 && byte == 0);
}
