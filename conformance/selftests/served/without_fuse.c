/* Usage: without_fuse FILE. Writes and reads through a ring while its parent, which serves the
 * mount, is stopped. It prints both results and the data, or nothing if they needed the mount. */
#include <fcntl.h>
#include <liburing.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static struct io_uring ring;

static int result(void)
{
	struct __kernel_timespec patience = { .tv_sec = 60 };
	struct io_uring_cqe *cqe;

	if (io_uring_submit(&ring) != 1 || io_uring_wait_cqe_timeout(&ring, &cqe, &patience))
		return -ETIME;
	int count = cqe->res;

	io_uring_cqe_seen(&ring, cqe);
	return count;
}

int main(int argc, char **argv)
{
	int fd = argc == 2 ? open(argv[1], O_RDWR) : -1;
	static char back[13];

	if (fd < 0 || io_uring_queue_init(4, &ring, 0))
		return 1;
	/* For its first entry the library sets up a ring of its own, of which the parent hears. */
	io_uring_prep_read(io_uring_get_sqe(&ring), fd, back, 1, 0);
	if (result() != 1 || kill(getppid(), SIGSTOP))
		return 1;
	usleep(50000);
	io_uring_prep_write(io_uring_get_sqe(&ring), fd, "new", 3, 4);
	int written = result();

	io_uring_prep_read(io_uring_get_sqe(&ring), fd, back, 12, 0);
	int read = result();

	kill(getppid(), SIGCONT);
	return written < 0 || read < 0 || printf("%d %d %s\n", written, read, back) < 0;
}
