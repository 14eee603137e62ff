/* Passthrough on the profile `all`: namespace 1 has blocks of 512 bytes, and 2 has zones. */
#include <linux/fs.h>
#include <linux/nvme_ioctl.h>
#include <signal.h>
#include <stddef.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/time.h>

#include "scenario.h"

#define BIG (IORING_SETUP_SQE128 | IORING_SETUP_CQE32)
#define LBA_OUT_OF_RANGE 0x80
#define STATUS 0x7ff

enum { WRITE = 0x01, READ = 0x02, IDENTIFY = 0x06, GET_FEATURES = 0x0a, APPEND = 0x7d };

static struct io_uring_sqe *sqe;

static void queue(struct io_uring *ring, int fd, unsigned op, struct nvme_uring_cmd command, __u64 user_data)
{
	sqe = memset(io_uring_get_sqe(ring), 0, sizeof(*sqe) << !!(ring->flags & IORING_SETUP_SQE128));
	sqe->opcode = IORING_OP_URING_CMD;
	sqe->fd = fd;
	sqe->cmd_op = op;
	sqe->user_data = user_data;
	if (ring->flags & IORING_SETUP_SQE128)
		memcpy((char *)sqe + offsetof(struct io_uring_sqe, addr3), &command, sizeof(command));
}

static struct nvme_uring_cmd blocks(int opcode, unsigned lba, void *data)
{
	return (struct nvme_uring_cmd){ .opcode = opcode, .nsid = 1, .cdw10 = lba, .cdw12 = 7,
					.addr = (__u64)data, .data_len = BLOCK };
}

static int outcome(struct io_uring *ring)
{
	EQUAL(io_uring_submit(ring), 1);
	return next_completion(ring).res;
}

SCENARIO(the_four_commands)
{
	struct io_uring *ring = new_ring(8, BIG);
	int controller = must_open("/dev/nvme0", O_RDONLY), fd = must_open("/dev/ng0n1", O_RDONLY);
	char *flat = filled(BLOCK, 0), *parts = filled(BLOCK, 0);
	struct iovec halves[] = { { parts + 2048, 2048 }, { parts, 2048 } };
	struct nvme_uring_cmd identify = { .opcode = IDENTIFY, .cdw10 = 1, .addr = (__u64)flat, .data_len = BLOCK };
	struct nvme_uring_cmd read = blocks(READ, 0, halves);

	queue(ring, controller, NVME_URING_CMD_ADMIN, identify, 0);
	EQUAL(outcome(ring), 0);
	CHECK(!memcmp(flat + 24, "nvmelab all", 11));
	identify.addr = (__u64)halves;
	identify.data_len = read.data_len = 2;
	queue(ring, controller, NVME_URING_CMD_ADMIN_VEC, identify, 0);
	EQUAL(outcome(ring), 0);
	CHECK(!memcmp(flat, parts + 2048, 2048) && !memcmp(flat + 2048, parts, 2048));

	memset(parts, 0xff, BLOCK);
	queue(ring, fd, NVME_URING_CMD_IO, blocks(WRITE, 0, flat), 0);
	EQUAL(outcome(ring), 0);
	queue(ring, fd, NVME_URING_CMD_IO_VEC, read, 0);
	EQUAL(outcome(ring), 0);
	CHECK(!memcmp(flat, parts + 2048, 2048) && !memcmp(flat + 2048, parts, 2048));
}

SCENARIO(results_beside_the_kernels_completions)
{
	struct io_uring *ring = new_ring(64, BIG);
	int fd = must_open("/dev/ng0n2", O_RDWR), null = must_open("/dev/null", O_WRONLY);
	struct nvme_uring_cmd append = { .opcode = APPEND, .nsid = 2, .cdw10 = 2048,
					 .addr = (__u64)filled(BLOCK, 1), .data_len = BLOCK };
	char landed[1000] = "";

	for (int round = 0; round < 50; round++) {
		for (int i = 0; i < 20; i++) {
			queue(ring, fd, NVME_URING_CMD_IO, append, 1);
			tag(sqe, 1, i % 2 ? IOSQE_IO_LINK : 0);
			io_uring_prep_write(sqe = io_uring_get_sqe(ring), null, "x", 1, 0);
			tag(sqe, 2, 0);
		}
		EQUAL(io_uring_submit(ring), 40);
		for (int i = 0; i < 40; i++) {
			/* Without a call to liburing, for every other round. */
			while (round % 2 && !io_uring_cq_ready(ring))
				;
			struct completion next = next_completion(ring);

			EQUAL(next.res, next.user_data - 1);
			if (next.user_data == 1)
				CHECK(next.extra - 2048 < 1000 && !landed[next.extra - 2048]++);
		}
	}
	CHECK(is_all(landed, 1000, 1));
}

SCENARIO(commands_that_linux_refuses)
{
	struct io_uring *ring = new_ring(8, BIG), *small = new_ring(8, 0);
	int fd = must_open("/dev/ng0n1", O_RDWR);
	struct nvme_uring_cmd read = blocks(READ, 0, filled(BLOCK, 0)), other = read;

	queue(small, fd, NVME_URING_CMD_IO, read, 0);
	EQUAL(outcome(small), -EOPNOTSUPP);
	queue(ring, fd, NVME_URING_CMD_ADMIN, read, 0);
	EQUAL(outcome(ring), -ENOTTY);
	queue(ring, must_open("/dev/nvme0", O_RDWR), NVME_URING_CMD_IO, read, 0);
	EQUAL(outcome(ring), -ENOTTY);
	queue(ring, must_open("/dev/nvme0n1", O_RDWR), NVME_URING_CMD_IO, read, 0);
	EQUAL(outcome(ring), -EINVAL);
	queue(ring, fd, NVME_URING_CMD_IO, blocks(READ, 0, (void *)BLOCK), 0);
	EQUAL(outcome(ring), -EFAULT);
	queue(ring, fd, NVME_URING_CMD_IO, read, 0);
	sqe->uring_cmd_flags = IORING_URING_CMD_FIXED;
	EQUAL(outcome(ring), -EFAULT);
	other.nsid = 2;
	queue(ring, fd, NVME_URING_CMD_IO, other, 0);
	EQUAL(outcome(ring), -EINVAL);
	io_uring_prep_read(io_uring_get_sqe(ring), fd, filled(BLOCK, 0), BLOCK, 0);
	EQUAL(outcome(ring), -EINVAL);
}

SCENARIO(a_status_does_not_break_a_chain)
{
	struct io_uring *ring = new_ring(8, BIG);
	int fd = must_open("/dev/ng0n1", O_RDWR);
	char *back = filled(BLOCK, 9);

	queue(ring, fd, NVME_URING_CMD_IO, blocks(READ, 1 << 30, back), 1);
	tag(sqe, 1, IOSQE_IO_LINK);
	queue(ring, fd, NVME_URING_CMD_IO, blocks(WRITE, 0, back), 2);
	EQUAL(io_uring_submit(ring), 2);
	EQUAL(next_completion(ring).res & STATUS, LBA_OUT_OF_RANGE);
	COMPLETES(ring, 2, 0);
	CHECK(is_all(back, BLOCK, 9));
}

SCENARIO(nvme_ioctls)
{
	int controller = must_open("/dev/nvme0", O_RDONLY), fd = must_open("/dev/nvme0n1", O_RDONLY);
	char *back = filled(BLOCK, 0);
	struct nvme_user_io write = { .opcode = WRITE, .nblocks = 7, .slba = 8, .addr = (__u64)filled(BLOCK, 3) };
	struct nvme_passthru_cmd cache = { .opcode = GET_FEATURES, .cdw10 = 6, .result = 77 };
	struct nvme_passthru_cmd64 read = { .opcode = READ, .nsid = 1, .cdw10 = 8, .cdw12 = 7, .vec_cnt = 1,
					    .addr = (__u64) & (struct iovec){ back, BLOCK }, .result = 77 };

	errno = 0;
	EQUAL(ioctl(must_open("/dev/ng0n3", O_RDONLY), NVME_IOCTL_ID), 3);
	EQUAL(errno, 0);
	EQUAL(ioctl(fd, NVME_IOCTL_SUBMIT_IO, &write), 0);
	EQUAL(ioctl(controller, NVME_IOCTL_RESET), 0);
	EQUAL(ioctl(fd, NVME_IOCTL_IO64_CMD_VEC, &read), 0);
	CHECK(is_all(back, BLOCK, 3) && read.result == 0);
	EQUAL(ioctl(fd, NVME_IOCTL_ADMIN_CMD, &cache), 0);
	EQUAL(cache.result, 1);
	FAILS(ioctl(controller, NVME_IOCTL_ID), ENOTTY);
	FAILS(ioctl(controller, NVME_IOCTL_IO_CMD, &cache), EINVAL);
	FAILS(ioctl(fd, NVME_IOCTL_RESET), ENOTTY);
	FAILS(ioctl(fd, NVME_IOCTL_ADMIN_CMD, NULL), EFAULT);
}

SCENARIO(nodes_and_their_sizes)
{
	int fd = must_open("/dev/nvme0n2", O_RDONLY | O_DIRECT), number;
	struct stat found;
	__u64 bytes;

	CHECK(!fstat(fd, &found) && S_ISBLK(found.st_mode));
	CHECK(!stat("/dev/ng0n3", &found) && S_ISCHR(found.st_mode));
	CHECK(!fstatat(must_open("/dev", O_PATH), "nvme0", &found, 0) && S_ISCHR(found.st_mode));
	FAILS(stat("/dev/nvme0n3", &found), ENOENT);
	FAILS(open("/dev/nvme0n9", O_RDWR | O_CREAT, 0600), ENOENT);
	CHECK(!ioctl(fd, BLKGETSIZE64, &bytes) && bytes == 1 << 30);
	CHECK(!ioctl(fd, BLKSSZGET, &number) && number == 4096);
	FAILS(pread(fd, filled(BLOCK, 0), 512, 0), EINVAL);
	FAILS(pwrite(must_open("/dev/nvme0n1", O_WRONLY), "x", 1, 1 << 30), ENOSPC);
}

static void ignore(int signal [[maybe_unused]])
{
}

/* Reads of block 8 are never completed, and those of block 16 take `path` milliseconds. */
SCENARIO(slow_and_held_commands)
{
	struct io_uring *ring = new_ring(8, BIG);
	int fd = must_open("/dev/ng0n1", O_RDWR), null = must_open("/dev/null", O_WRONLY), results[3];
	struct __kernel_timespec limit = { 0, 2e7 };
	struct io_uring_cqe *cqe;
	char *back = filled(BLOCK, 9);
	int delay_ms = atoi(path);
	double start = seconds();

	queue(ring, fd, NVME_URING_CMD_IO, blocks(READ, 16, filled(BLOCK, 0)), 1);
	tag(sqe, 1, IOSQE_IO_LINK);
	io_uring_prep_link_timeout(sqe = io_uring_get_sqe(ring), &limit, 0);
	tag(sqe, 2, 0);
	EQUAL(io_uring_submit(ring), 2);
	COMPLETES(ring, 2, -ENOENT);
	COMPLETES(ring, 1, 0);
	CHECK(seconds() - start >= delay_ms / 1e3);

	queue(ring, fd, NVME_URING_CMD_IO, blocks(READ, 16, back), 0);
	tag(sqe, 0, IOSQE_IO_LINK);
	io_uring_prep_link_timeout(sqe = io_uring_get_sqe(ring), &limit, 0);
	tag(sqe, 1, IOSQE_IO_LINK);
	io_uring_prep_write(sqe = io_uring_get_sqe(ring), null, "x", 1, 0);
	tag(sqe, 2, 0);
	EQUAL(io_uring_submit(ring), 3);
	collect(ring, 3, results);
	CHECK(results[0] == -ECANCELED && results[2] == -ECANCELED);
	usleep(1500 * delay_ms);
	CHECK(is_all(back, BLOCK, 9));

	queue(ring, fd, NVME_URING_CMD_IO, blocks(READ, 8, back), 3);
	EQUAL(io_uring_submit_and_wait_timeout(ring, &cqe, 1, &limit, NULL), 1);
	CHECK(!cqe);
	/* Since liburing 2.15, an inline peek only calls the library if it sees this flag. */
	CHECK(*ring->sq.kflags & IORING_SQ_TASKRUN);
	EQUAL(io_uring_wait_cqe_timeout(ring, &cqe, &limit), -ETIME);
	sigaction(SIGPROF, &(struct sigaction){ .sa_handler = ignore }, NULL);
	timer_t timer;

	timer_create(CLOCK_MONOTONIC, &(struct sigevent){ .sigev_signo = SIGPROF }, &timer);
	timer_settime(timer, 0, &(struct itimerspec){ { 0, 2e7 }, { 0, 2e7 } }, NULL);
	EQUAL(io_uring_wait_cqe(ring, &cqe), -EINTR);
	io_uring_queue_exit(ring);
}

/* Says when it has a held read of block 8. The emulator is then ended. */
SCENARIO(losing_the_emulator)
{
	struct io_uring *ring = new_ring(8, BIG);
	int fd = must_open("/dev/ng0n1", O_RDWR), block = must_open("/dev/nvme0n1", O_RDWR);

	queue(ring, fd, NVME_URING_CMD_IO, blocks(READ, 8, filled(BLOCK, 0)), 1);
	EQUAL(io_uring_submit(ring), 1);
	CHECK(puts("waiting") >= 0 && !fflush(stdout));
	COMPLETES(ring, 1, -ENODEV);
	queue(ring, fd, NVME_URING_CMD_IO, blocks(READ, 0, filled(BLOCK, 0)), 2);
	EQUAL(outcome(ring), -ENODEV);
	FAILS(pwrite(block, "x", 1, 0), EIO);
}
