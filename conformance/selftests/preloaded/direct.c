/* A ring beside the other uses of a file of 16 MiB of zeros. Each also holds on Linux's own file. */
#include <sys/mman.h>
#include <sys/wait.h>

#include "scenario.h"

static int is_locked_for_others(int fd)
{
	struct flock query = { .l_type = F_WRLCK };
	int status;

	if (!fork())
		_exit(!fcntl(fd, F_GETLK, &query) && query.l_type == F_WRLCK);
	return wait(&status) > 0 && WEXITSTATUS(status) == 1;
}

SCENARIO(locks_outlast_registration)
{
	struct io_uring *ring = new_ring(8, 0);
	int fd = must_open(path, O_RDWR), none = -1;

	CHECK(!is_locked_for_others(fd));
	EQUAL(fcntl(fd, F_SETLK, &(struct flock){ .l_type = F_WRLCK }), 0);
	for (int i = 0; i < 3; i++) {
		EQUAL(io_uring_register_files(ring, &fd, 1), 0);
		queue_write(ring, 0, i, 1, IOSQE_FIXED_FILE);
		EQUAL(io_uring_submit(ring), 1);
		COMPLETES(ring, 1, BLOCK);
		if (i == 0)
			EQUAL(io_uring_register_files_update(ring, 0, &none, 1), 1);
		if (i < 2)
			EQUAL(io_uring_unregister_files(ring), 0);
		else
			io_uring_queue_exit(ring);
		CHECK(is_locked_for_others(fd) && holds(fd, i, i + 1));
	}
}

static void submit_writes(struct io_uring *ring, int fd, int first)
{
	for (int i = 0; i < 64; i++)
		queue_write(ring, fd, first + i, i, 0);
	EQUAL(io_uring_submit(ring), 64);
}

static void expect_writes(struct io_uring *ring, const char *mapped, int first)
{
	int results[64];

	collect(ring, 64, results);
	for (int i = 0; i < 64; i++)
		CHECK(results[i] == BLOCK && is_all(mapped + (first + i) * BLOCK, BLOCK, first + i + 1));
}

SCENARIO(writes_to_a_file_that_becomes_mapped)
{
	struct io_uring *ring = new_ring(64, 0);
	int fd = must_open(path, O_RDWR);
	char *back = filled(BLOCK, 0);

	submit_writes(ring, fd, 0);
	char *mapped = mmap(NULL, 128 * BLOCK, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fd, 0);

	CHECK(mapped != MAP_FAILED);
	expect_writes(ring, mapped, 0);
	CHECK(is_all(mapped + 64 * BLOCK, 64 * BLOCK, 0));
	submit_writes(ring, fd, 64);
	expect_writes(ring, mapped, 64);

	memset(mapped, 99, BLOCK);
	io_uring_prep_read(io_uring_get_sqe(ring), fd, back, BLOCK, 0);
	EQUAL(io_uring_submit(ring), 1);
	EQUAL(next_completion(ring).res, BLOCK);
	CHECK(is_all(back, BLOCK, 99));
}

SCENARIO(writes_to_a_file_that_is_mapped)
{
	int fd = must_open(path, O_RDWR);
	char *mapped = mmap(NULL, 64 * BLOCK, PROT_READ, MAP_SHARED, must_open(path, O_RDONLY), 0);
	struct io_uring *ring = new_ring(64, 0);

	CHECK(mapped != MAP_FAILED && is_all(mapped, 64 * BLOCK, 0));
	submit_writes(ring, fd, 0);
	expect_writes(ring, mapped, 0);
}

SCENARIO(the_position_of_a_file_opened_into_a_slot)
{
	struct io_uring *ring = new_ring(8, 0);
	struct io_uring_sqe *sqe;

	EQUAL(io_uring_register_files_sparse(ring, 1), 0);
	io_uring_prep_openat_direct(io_uring_get_sqe(ring), AT_FDCWD, path, O_RDWR, 0, 0);
	EQUAL(io_uring_submit(ring), 1);
	EQUAL(next_completion(ring).res, 0);
	for (int i = 1; i <= 2; i++) {
		io_uring_prep_write(sqe = io_uring_get_sqe(ring), 0, filled(BLOCK, i), BLOCK, -1);
		tag(sqe, i, IOSQE_FIXED_FILE);
		EQUAL(io_uring_submit(ring), 1);
		COMPLETES(ring, i, BLOCK);
	}
	int fd = must_open(path, O_RDONLY);

	CHECK(holds(fd, 0, 1) && holds(fd, 1, 2));
}
