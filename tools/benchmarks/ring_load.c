/*
 * Keeps a ring full of random 4 KiB reads, and prints how many complete in a second.
 *
 * usage: ring_load passthrough|buffered|direct|nop PATH BYTES DEPTH SECONDS [NODE]
 *
 * Each 4 KiB of PATH starts with its own offset, which is checked. With NODE, the ring reads that
 * once before it is timed.
 */
#include <err.h>
#include <fcntl.h>
#include <liburing.h>
#include <linux/nvme_ioctl.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define SIZE 4096
#define BLOCK 512
#define MOST_DEPTH 256

static struct io_uring ring;
static int fd, is_passthrough, is_nop;
static __u64 places, offsets[MOST_DEPTH];
static _Alignas(SIZE) __u64 buffers[MOST_DEPTH][SIZE / 8];

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

static void queue(unsigned slot)
{
	struct io_uring_sqe *sqe = io_uring_get_sqe(&ring);
	__u64 offset = offsets[slot] = lrand48() % places * SIZE;

	if (is_passthrough) {
		struct nvme_uring_cmd read = { .opcode = 2, .nsid = 1, .addr = (__u64)buffers[slot],
					       .data_len = SIZE, .cdw10 = offset / BLOCK,
					       .cdw12 = SIZE / BLOCK - 1 };

		io_uring_prep_rw(IORING_OP_URING_CMD, sqe, fd, NULL, 0, NVME_URING_CMD_IO);
		memcpy((char *)sqe + offsetof(struct io_uring_sqe, addr3), &read, sizeof(read));
	} else if (is_nop) {
		io_uring_prep_nop(sqe);
	} else {
		io_uring_prep_read(sqe, fd, buffers[slot], SIZE, offset);
	}
	sqe->user_data = slot;
}

static void read_once(const char *path)
{
	struct io_uring_cqe *cqe;

	io_uring_prep_read(io_uring_get_sqe(&ring), open(path, O_RDONLY), buffers, SIZE, 0);
	if (io_uring_submit(&ring) != 1 || io_uring_wait_cqe(&ring, &cqe) || cqe->res != SIZE)
		errx(1, "cannot read %s", path);
	io_uring_cqe_seen(&ring, cqe);
}

static unsigned replace_completed(void)
{
	struct io_uring_cqe *cqe;
	unsigned head, count = 0;

	io_uring_for_each_cqe(&ring, head, cqe) {
		unsigned slot = cqe->user_data;

		if (cqe->res != (is_passthrough || is_nop ? 0 : SIZE))
			errx(1, "a read gave %d", cqe->res);
		if (!is_nop && buffers[slot][0] != offsets[slot])
			errx(1, "wrong data at %llu", offsets[slot]);
		queue(slot);
		count++;
	}
	io_uring_cq_advance(&ring, count);
	return count;
}

int main(int argc, char **argv)
{
	if (argc < 6 || atoi(argv[4]) > MOST_DEPTH)
		errx(2, "see the top of ring_load.c for its arguments");
	unsigned depth = atoi(argv[4]);
	__u64 done = 0;

	is_passthrough = !strcmp(argv[1], "passthrough");
	is_nop = !strcmp(argv[1], "nop");
	places = atoll(argv[3]) / SIZE;
	srand48(time(NULL));
	if ((fd = open(argv[2], O_RDONLY | (strcmp(argv[1], "direct") ? 0 : O_DIRECT))) < 0)
		err(1, "%s", argv[2]);
	if (io_uring_queue_init(depth, &ring, is_passthrough ? IORING_SETUP_SQE128 | IORING_SETUP_CQE32 : 0))
		errx(1, "there is no io_uring");
	if (argc > 6)
		read_once(argv[6]);

	double start = now(), end = start + atof(argv[5]);

	for (unsigned slot = 0; slot < depth; slot++)
		queue(slot);
	while (now() < end) {
		for (int i = 0; i < 16; i++) {
			io_uring_submit_and_wait(&ring, 1);
			done += replace_completed();
		}
	}
	printf("%.0f\n", done / (now() - start));
}
