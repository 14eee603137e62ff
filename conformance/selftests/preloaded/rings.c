/* liburing on a block node or a file of 16 MiB of zeros. Each also holds on Linux's own file. */
#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>

#include "scenario.h"

static struct io_uring_sqe *sqe;

static void mix(const char *path, unsigned flags)
{
	struct io_uring *ring = new_ring(16, flags);
	int fd = must_open(path, O_RDWR), zeros = must_open("/dev/zero", O_RDONLY), results[12];
	char scratch[12];

	for (int round = 0; round < 20; round++) {
		for (int i = 0; i < 12; i++) {
			if (i % 3 != round % 3) {
				queue_write(ring, fd, round * 12 + i, i, 0);
				continue;
			}
			io_uring_prep_read(sqe = io_uring_get_sqe(ring), zeros, scratch, i + 1, 0);
			tag(sqe, i, 0);
		}
		int submitted = io_uring_submit_and_wait(ring, 12);

		CHECK(submitted == 12 || (flags & IORING_SETUP_SQPOLL && submitted >= 0));
		EQUAL(io_uring_cq_ready(ring), 12);
		collect(ring, 12, results);
		for (int i = 0, block = round * 12; i < 12; i++, block++) {
			EQUAL(results[i], i % 3 == round % 3 ? i + 1 : BLOCK);
			CHECK(holds(fd, block, i % 3 == round % 3 ? 0 : block + 1));
		}
	}
	io_uring_queue_exit(ring);
}

SCENARIO(one_queue_for_both)
{
	mix(path, 0);
	mix(path, IORING_SETUP_SQE128 | IORING_SETUP_CQE32);
	mix(path, IORING_SETUP_SQPOLL);
	mix(path, IORING_SETUP_COOP_TASKRUN | IORING_SETUP_TASKRUN_FLAG);
	mix(path, IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN);
}

SCENARIO(more_than_the_queues_hold)
{
	struct io_uring *ring = new_ring(8, 0);
	int fd = must_open(path, O_RDWR), results[3000];

	for (int i = 0; i < 3000; i++) {
		queue_write(ring, fd, i, i, 0);
		EQUAL(io_uring_submit(ring), 1);
	}
	collect(ring, 3000, results);
	for (int i = 0; i < 3000; i++)
		CHECK(results[i] == BLOCK && holds(fd, i, i + 1));
}

SCENARIO(vectors_and_the_position)
{
	struct io_uring *ring = new_ring(8, 0);
	int fd = must_open(path, O_RDWR);
	char back[8] = "";
	struct iovec out[] = { { "abc", 3 }, { "defg", 4 } }, in[] = { { back + 4, 2 }, { back, 4 } };

	EQUAL(lseek(fd, 10, SEEK_SET), 10);
	io_uring_prep_writev(io_uring_get_sqe(ring), fd, out, 2, -1);
	EQUAL(io_uring_submit(ring), 1);
	memset(out, 0, sizeof(out));
	EQUAL(next_completion(ring).res, 7);
	EQUAL(lseek(fd, 0, SEEK_CUR), 17);

	io_uring_prep_readv(io_uring_get_sqe(ring), fd, in, 2, 11);
	EQUAL(io_uring_submit(ring), 1);
	EQUAL(next_completion(ring).res, 6);
	CHECK(!strcmp(back, "defgbc"));
}

SCENARIO(fixed_buffers_and_files)
{
	struct io_uring *ring = new_ring(8, 0);
	int fds[] = { -1, must_open(path, O_RDWR) }, zeros = must_open("/dev/zero", O_RDONLY);
	char *buffer = filled(2 * BLOCK, 5);

	EQUAL(io_uring_register_files(ring, fds, 2), 0);
	EQUAL(io_uring_register_buffers(ring, &(struct iovec){ buffer, 2 * BLOCK }, 1), 0);
	close(fds[1]);
	io_uring_prep_write_fixed(sqe = io_uring_get_sqe(ring), 1, buffer + BLOCK, BLOCK, 0, 0);
	tag(sqe, 1, IOSQE_FIXED_FILE | IOSQE_IO_LINK);
	io_uring_prep_read_fixed(sqe = io_uring_get_sqe(ring), 1, buffer + 1, 2 * BLOCK, 0, 0);
	tag(sqe, 2, IOSQE_FIXED_FILE);
	EQUAL(io_uring_submit(ring), 2);
	COMPLETES(ring, 1, BLOCK);
	COMPLETES(ring, 2, -EFAULT);
	CHECK(holds(must_open(path, O_RDONLY), 0, 5));

	EQUAL(io_uring_register_files_update(ring, 1, &zeros, 1), 1);
	io_uring_prep_read_fixed(sqe = io_uring_get_sqe(ring), 1, buffer, BLOCK, 0, 0);
	tag(sqe, 3, IOSQE_FIXED_FILE);
	EQUAL(io_uring_submit(ring), 1);
	COMPLETES(ring, 3, BLOCK);
	CHECK(is_all(buffer, BLOCK, 0));
}

static void cross(const char *path, unsigned flags, int byte)
{
	struct io_uring *ring = new_ring(8, flags);
	int fd = must_open(path, O_RDWR), in[2], out[2];
	char *first = filled(BLOCK, 0), *second = filled(BLOCK, 0), back[BLOCK];

	CHECK(!pipe(in) && !pipe(out));
	io_uring_prep_read(sqe = io_uring_get_sqe(ring), in[0], first, BLOCK, 0);
	tag(sqe, 1, IOSQE_IO_LINK);
	io_uring_prep_write(sqe = io_uring_get_sqe(ring), fd, first, BLOCK, 0);
	tag(sqe, 2, IOSQE_IO_LINK);
	io_uring_prep_read(sqe = io_uring_get_sqe(ring), fd, second, BLOCK, 0);
	tag(sqe, 3, IOSQE_IO_LINK);
	io_uring_prep_write(sqe = io_uring_get_sqe(ring), out[1], second, BLOCK, 0);
	tag(sqe, 4, 0);
	EQUAL(io_uring_submit(ring), 4);
	usleep(20000);
	EQUAL(io_uring_cq_ready(ring), 0);
	EQUAL(write(in[1], filled(BLOCK, byte), BLOCK), BLOCK);

	/* Unless the ring's work is deferred, the chain goes on while the program is elsewhere. */
	if (flags & IORING_SETUP_DEFER_TASKRUN)
		EQUAL(io_uring_submit_and_wait(ring, 4), 0);
	EQUAL(read(out[0], back, BLOCK), BLOCK);
	CHECK(is_all(back, BLOCK, byte));
	for (int i = 1; i <= 4; i++)
		COMPLETES(ring, i, BLOCK);
	io_uring_queue_exit(ring);
}

SCENARIO(a_chain_that_crosses)
{
	cross(path, 0, 7);
	cross(path, IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN, 8);
}

SCENARIO(a_failure_cancels_the_rest)
{
	struct io_uring *ring = new_ring(8, 0);
	int fd = must_open(path, O_RDWR), reader = must_open(path, O_RDONLY);
	int null = must_open("/dev/null", O_WRONLY), no_writer = must_open("/dev/null", O_RDONLY);
	int chains[][2] = { { no_writer, fd }, { reader, null }, { reader, fd } };

	for (int i = 0; i < 3; i++) {
		queue_write(ring, chains[i][0], 0, 1, IOSQE_IO_LINK);
		queue_write(ring, chains[i][1], 0, 2, 0);
		EQUAL(io_uring_submit(ring), 2);
		COMPLETES(ring, 1, -EBADF);
		COMPLETES(ring, 2, -ECANCELED);
	}
	CHECK(holds(fd, 0, 0));
	for (int i = 0; i < 3; i++) {
		queue_write(ring, chains[i][0], 0, 1, IOSQE_IO_HARDLINK);
		queue_write(ring, chains[i][1], 0, 2, 0);
		EQUAL(io_uring_submit(ring), 2);
		COMPLETES(ring, 1, -EBADF);
		COMPLETES(ring, 2, BLOCK);
	}
}

SCENARIO(a_short_read_cancels_the_rest)
{
	struct io_uring *ring = new_ring(8, 0);
	int fd = must_open(path, O_RDWR), followers[] = { fd, must_open("/dev/null", O_WRONLY) };

	queue_write(ring, fd, 4095, 0, 0);
	EQUAL(io_uring_submit(ring), 1);
	COMPLETES(ring, 0, BLOCK);
	for (int i = 0; i < 2; i++) {
		io_uring_prep_read(sqe = io_uring_get_sqe(ring), fd, filled(BLOCK, 0), BLOCK,
				   (16 << 20) - 512);
		tag(sqe, 1, IOSQE_IO_LINK);
		queue_write(ring, followers[i], 0, 2, 0);
		EQUAL(io_uring_submit(ring), 2);
		COMPLETES(ring, 1, 512);
		COMPLETES(ring, 2, -ECANCELED);
	}
}

SCENARIO(skipped_completions)
{
	struct io_uring *ring = new_ring(8, 0);
	int fd = must_open(path, O_RDWR), followers[] = { fd, must_open("/dev/null", O_WRONLY) };

	for (int i = 0; i < 2; i++) {
		queue_write(ring, fd, i + 1, 1, IOSQE_IO_LINK | IOSQE_CQE_SKIP_SUCCESS);
		queue_write(ring, followers[i], 0, 2, 0);
		EQUAL(io_uring_submit(ring), 2);
		COMPLETES(ring, 2, BLOCK);
		CHECK(holds(fd, i + 1, i + 2));
	}
	EQUAL(io_uring_cq_ready(ring), 0);
}

SCENARIO(draining)
{
	struct io_uring *ring = new_ring(8, 0);
	int fd = must_open(path, O_RDWR);

	queue_write(ring, fd, 0, 1, 0);
	io_uring_prep_nop(sqe = io_uring_get_sqe(ring));
	tag(sqe, 2, IOSQE_IO_DRAIN);
	EQUAL(io_uring_submit(ring), 2);
	COMPLETES(ring, 1, BLOCK);
	COMPLETES(ring, 2, 0);

	io_uring_prep_timeout(sqe = io_uring_get_sqe(ring), &(struct __kernel_timespec){ 0, 3e7 }, 0, 0);
	tag(sqe, 3, 0);
	io_uring_prep_fsync(sqe = io_uring_get_sqe(ring), fd, 0);
	tag(sqe, 4, IOSQE_IO_DRAIN);
	EQUAL(io_uring_submit(ring), 2);
	COMPLETES(ring, 3, -ETIME);
	COMPLETES(ring, 4, 0);
}

SCENARIO(a_link_timeout_that_is_not_needed)
{
	struct io_uring *ring = new_ring(8, 0);
	int fd = must_open(path, O_RDWR), followers[] = { fd, must_open("/dev/null", O_WRONLY) };
	struct __kernel_timespec limit = { 120, 0 };
	int results[3];

	for (int i = 0; i < 2; i++) {
		queue_write(ring, fd, 0, 0, IOSQE_IO_LINK);
		io_uring_prep_link_timeout(sqe = io_uring_get_sqe(ring), &limit, 0);
		tag(sqe, 1, IOSQE_IO_LINK);
		queue_write(ring, followers[i], 1, 2, 0);
		EQUAL(io_uring_submit(ring), 3);
		collect(ring, 3, results);
		CHECK(results[0] == BLOCK && results[1] == -ECANCELED && results[2] == BLOCK);
	}
}

SCENARIO(noticing_without_waiting)
{
	struct io_uring *ring = new_ring(8, 0);
	int fd = must_open(path, O_RDWR), events = eventfd(0, 0);
	struct io_uring_cqe *cqe;
	eventfd_t count;

	queue_write(ring, fd, 0, 1, 0);
	EQUAL(io_uring_submit(ring), 1);
	EQUAL(poll(&(struct pollfd){ ring->ring_fd, POLLIN, 0 }, 1, -1), 1);
	EQUAL(io_uring_cq_ready(ring), 1);
	COMPLETES(ring, 1, BLOCK);

	queue_write(ring, fd, 0, 2, 0);
	EQUAL(io_uring_submit(ring), 1);
	while (!io_uring_cq_ready(ring))
		;
	COMPLETES(ring, 2, BLOCK);

	queue_write(ring, fd, 0, 3, 0);
	EQUAL(io_uring_submit(ring), 1);
	while (!io_uring_peek_batch_cqe(ring, &cqe, 1))
		;
	COMPLETES(ring, 3, BLOCK);
	EQUAL(io_uring_peek_cqe(ring, &cqe), -EAGAIN);

	EQUAL(io_uring_register_eventfd(ring, events), 0);
	queue_write(ring, fd, 0, 4, 0);
	EQUAL(io_uring_submit(ring), 1);
	EQUAL(eventfd_read(events, &count), 0);
	EQUAL(io_uring_cq_ready(ring), 1);
}

static void *reap(void *ring)
{
	int results[500];

	collect(ring, 500, results);
	for (int i = 0; i < 500; i++)
		EQUAL(results[i], BLOCK);
	return NULL;
}

SCENARIO(a_thread_for_each_queue)
{
	struct io_uring *ring = new_ring(512, 0);
	int fd = must_open(path, O_RDWR), null = must_open("/dev/null", O_WRONLY);
	pthread_t thread;

	pthread_create(&thread, NULL, reap, ring);
	for (int i = 0; i < 500; i += 2) {
		usleep(i % 50 ? 0 : 2000);
		queue_write(ring, fd, i, i, i % 6 ? 0 : IOSQE_IO_LINK);
		queue_write(ring, null, 0, i + 1, 0);
		EQUAL(io_uring_submit(ring), 2);
	}
	pthread_join(thread, NULL);
}

SCENARIO(rings_leave_nothing_open)
{
	int fd = must_open(path, O_RDWR);

	for (int i = 0; i < 1100; i++) {
		struct io_uring *ring = new_ring(2, 0);

		queue_write(ring, fd, 0, 1, 0);
		EQUAL(io_uring_submit(ring), 1);
		COMPLETES(ring, 1, BLOCK);
		io_uring_queue_exit(ring);
	}
	EQUAL(dup(fd), fd + 1);
}

SCENARIO(a_resized_ring_with_a_registered_wait)
{
	struct io_uring *ring = new_ring(2, IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN | IORING_SETUP_R_DISABLED);
	struct io_uring_region_desc region = { .user_addr = (__u64)filled(BLOCK, 0), .size = BLOCK,
					       .flags = IORING_MEM_REGION_TYPE_USER };
	struct io_uring_mem_region_reg request = { .region_uptr = (__u64)&region, .flags = IORING_MEM_REGION_REG_WAIT_ARG };
	int fd = must_open(path, O_RDWR), results[8];
	struct io_uring_cqe *cqe;

	EQUAL(io_uring_register_region(ring, &request), 0);
	EQUAL(io_uring_enable_rings(ring), 0);
	EQUAL(io_uring_resize_rings(ring, &(struct io_uring_params){ .sq_entries = 8 }), 0);
	for (int i = 0; i < 8; i++)
		queue_write(ring, fd, i, i, 0);
	EQUAL(io_uring_submit_and_wait_reg(ring, &cqe, 8, 0), 8);
	CHECK(cqe && io_uring_cq_ready(ring) == 8);
	collect(ring, 8, results);
	for (int i = 0; i < 8; i++)
		CHECK(results[i] == BLOCK && holds(fd, i, i + 1));
}
