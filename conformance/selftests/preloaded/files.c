/* A file's size, times and locks. Each also holds on Linux's own file. */
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "scenario.h"

static off_t size_of(int fd)
{
	struct stat found;

	EQUAL(fstat(fd, &found), 0);
	return found.st_size;
}

SCENARIO(growth_and_truncation)
{
	int fd = must_open(path, O_RDWR | O_TRUNC), log = must_open(path, O_WRONLY | O_APPEND);
	char *back = filled(2 * BLOCK, 9);

	EQUAL(size_of(fd), 0);
	EQUAL(pwrite(fd, filled(1000, 1), 1000, 10), 1000);
	EQUAL(write(log, "end", 3), 3);
	EQUAL(size_of(fd), 1013);
	EQUAL(ftruncate(fd, 100), 0);
	EQUAL(posix_fallocate(fd, 0, 50), 0);
	EQUAL(size_of(fd), 100);
	EQUAL(posix_fallocate(fd, 1000, 4000), 0);

	EQUAL(pread(fd, back, 2 * BLOCK, 0), 5000);
	CHECK(is_all(back, 10, 0) && is_all(back + 10, 90, 1) && is_all(back + 100, 4900, 0));
	EQUAL(lseek(fd, 20, SEEK_DATA), 20);
	EQUAL(truncate(path, 30), 0);
	EQUAL(size_of(log), 30);
}

SCENARIO(by_name_in_a_ring)
{
	struct io_uring *ring = new_ring(8, 0);
	struct io_uring_sqe *sqe;
	struct statx found;

	io_uring_prep_openat(io_uring_get_sqe(ring), AT_FDCWD, path, O_RDWR | O_TRUNC, 0);
	EQUAL(io_uring_submit(ring), 1);
	int fd = next_completion(ring).res;

	io_uring_prep_write(sqe = io_uring_get_sqe(ring), fd, "hello", 5, 7000);
	tag(sqe, 1, IOSQE_IO_LINK);
	io_uring_prep_statx(sqe = io_uring_get_sqe(ring), fd, "", AT_EMPTY_PATH, STATX_SIZE, &found);
	tag(sqe, 2, IOSQE_IO_LINK);
	io_uring_prep_close(sqe = io_uring_get_sqe(ring), fd);
	tag(sqe, 3, 0);
	EQUAL(io_uring_submit(ring), 3);

	COMPLETES(ring, 1, 5);
	COMPLETES(ring, 2, 0);
	COMPLETES(ring, 3, 0);
	EQUAL(found.stx_size, 7005);
}

SCENARIO(what_is_left_to_read)
{
	int fd = must_open(path, O_RDONLY), left;

	EQUAL(lseek(fd, -7, SEEK_END), (16 << 20) - 7);
	EQUAL(ioctl(fd, FIONREAD, &left), 0);
	EQUAL(left, 7);
}

SCENARIO(each_write_changes_the_time)
{
	int fd = must_open(path, O_WRONLY);
	struct stat before, after;

	EQUAL(write(fd, "a", 1), 1);
	EQUAL(stat(path, &before), 0);
	usleep(30000);
	EQUAL(write(fd, "b", 1), 1);
	EQUAL(stat(path, &after), 0);
	CHECK(memcmp(&before.st_mtim, &after.st_mtim, sizeof(after.st_mtim)));
}

static int is_locked_for_others(const char *path, off_t place)
{
	struct flock lock = { .l_type = F_WRLCK, .l_start = place, .l_len = 1 };
	int status;

	if (!fork())
		_exit(fcntl(must_open(path, O_RDWR), F_GETLK, &lock) ? 2 : lock.l_type != F_UNLCK);
	CHECK(wait(&status) > 0 && WIFEXITED(status));
	return WEXITSTATUS(status);
}

SCENARIO(locks)
{
	struct flock lock = { .l_type = F_WRLCK, .l_whence = SEEK_CUR, .l_start = 1, .l_len = 1 };
	int fd = must_open(path, O_RDWR), reader = must_open(path, O_RDONLY);

	FAILS(fcntl(reader, F_SETLK, &lock), EBADF);
	EQUAL(lseek(fd, 10, SEEK_SET), 10);
	EQUAL(fcntl(fd, F_SETLKW, &lock), 0);
	EQUAL(is_locked_for_others(path, 10), 0);
	EQUAL(is_locked_for_others(path, 11), 1);
	EQUAL(close(reader), 0);
	EQUAL(is_locked_for_others(path, 11), 0);
}
