/*
 * The system calls that libaio makes, and POSIX AIO, on a block node or a file of 16 MiB of zeros.
 * Each also holds on Linux's own file.
 */
#include <aio.h>
#include <linux/aio_abi.h>
#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>

#include "scenario.h"

#define DEPTH 64

static aio_context_t context;
static struct iocb iocbs[DEPTH], *list[DEPTH];

static struct iocb *prepare(int place, int opcode, int fd, void *buffer, size_t length, int block)
{
	iocbs[place] = (struct iocb){ .aio_data = place, .aio_lio_opcode = opcode, .aio_fildes = fd,
				      .aio_buf = (__u64)buffer, .aio_nbytes = length,
				      .aio_offset = (off_t)block * BLOCK };
	return list[place] = &iocbs[place];
}

static long submit(int first, int count)
{
	return syscall(SYS_io_submit, context, (long)count, list + first);
}

/* Takes `count` events in one call. Each one's result goes at its iocb's place. */
static void take(int count, long *results)
{
	struct io_event events[DEPTH];

	for (int got = 0; got < count;) {
		long more = syscall(SYS_io_getevents, context, (long)count - got, (long)count - got, events + got, NULL);

		CHECK(more > 0);
		got += more;
	}
	for (int i = 0; i < count; i++) {
		CHECK(events[i].data < DEPTH && events[i].obj == (__u64)&iocbs[events[i].data]);
		results[events[i].data] = events[i].res;
	}
}

SCENARIO(aio_beside_the_kernels)
{
	int fd = must_open(path, O_RDWR), null = must_open("/dev/null", O_WRONLY);
	char *back = filled(2 * BLOCK, 0);
	struct iovec halves[] = { { back + BLOCK, BLOCK }, { back, BLOCK } };
	struct io_event none;
	long results[DEPTH];

	EQUAL(syscall(SYS_io_setup, DEPTH, &context), 0);
	for (int first = 0; first < 10 * DEPTH; first += DEPTH) {
		for (int i = 0; i < DEPTH; i++)
			prepare(i, IOCB_CMD_PWRITE, i % 3 ? fd : null, filled(BLOCK, i), i % 3 ? BLOCK : i, first + i);
		EQUAL(submit(0, DEPTH), DEPTH);
		take(DEPTH, results);
		for (int i = 0; i < DEPTH; i++)
			CHECK(results[i] == (i % 3 ? BLOCK : i) && holds(fd, first + i, i % 3 ? i : 0));
	}
	prepare(0, IOCB_CMD_PREADV, fd, halves, 2, 1);
	prepare(1, IOCB_CMD_FSYNC, fd, NULL, 0, 0);
	EQUAL(submit(0, 2), 2);
	take(2, results);
	CHECK(results[0] == 2 * BLOCK && results[1] == 0);
	CHECK(is_all(back, BLOCK, 2) && is_all(back + BLOCK, BLOCK, 1));
	EQUAL(syscall(SYS_io_getevents, context, 1L, 1L, &none, &(struct timespec){ 0, 1e6 }), 0);
}

SCENARIO(aio_that_fails)
{
	int fd = must_open(path, O_RDWR), reader = must_open(path, O_RDONLY);
	long results[2];

	prepare(0, IOCB_CMD_PREAD, fd, (void *)BLOCK, BLOCK, 0);
	prepare(1, IOCB_CMD_PWRITE, reader, filled(BLOCK, 1), BLOCK, 0);
	FAILS(submit(0, 1), EINVAL);
	EQUAL(syscall(SYS_io_setup, DEPTH, &context), 0);
	EQUAL(submit(0, 2), 1);
	FAILS(submit(1, 1), EBADF);
	take(1, results);
	EQUAL(results[0], -EFAULT);
}

static void *take_two(void *results)
{
	take(2, results);
	return NULL;
}

SCENARIO(aio_for_another_thread_and_an_eventfd)
{
	int fd = must_open(path, O_RDWR), events = eventfd(0, 0);
	pthread_t thread;
	eventfd_t count;
	long results[2];

	EQUAL(syscall(SYS_io_setup, DEPTH, &context), 0);
	pthread_create(&thread, NULL, take_two, results);
	usleep(20000);
	for (int i = 0; i < 2; i++) {
		prepare(i, IOCB_CMD_PWRITE, fd, filled(BLOCK, 1), BLOCK, i)->aio_flags = IOCB_FLAG_RESFD;
		iocbs[i].aio_resfd = events;
		EQUAL(submit(i, 1), 1);
		CHECK(!eventfd_read(events, &count) && count == 1);
	}
	pthread_join(thread, NULL);
	CHECK(results[0] == BLOCK && results[1] == BLOCK);
}

SCENARIO(aio_ends_with_its_context)
{
	int fd = must_open(path, O_RDWR);

	EQUAL(syscall(SYS_io_setup, DEPTH, &context), 0);
	for (int i = 0; i < DEPTH; i++)
		prepare(i, IOCB_CMD_PWRITE, fd, filled(BLOCK, i + 1), BLOCK, i);
	EQUAL(submit(0, DEPTH), DEPTH);
	EQUAL(syscall(SYS_io_destroy, context), 0);
	for (int i = 0; i < DEPTH; i++)
		CHECK(holds(fd, i, i + 1));
	EQUAL(dup(fd), fd + 1);
}

SCENARIO(posix_aio_works_or_says_so)
{
	int fd = must_open(path, O_RDWR);
	struct aiocb request = { .aio_fildes = fd, .aio_buf = filled(BLOCK, 1), .aio_nbytes = BLOCK };

	EQUAL(aio_write(&request), 0);
	while (aio_error(&request) == EINPROGRESS)
		aio_suspend((const struct aiocb *[]){ &request }, 1, NULL);
	if (aio_error(&request)) {
		CHECK(aio_error(&request) == EBADF && holds(fd, 0, 0));
		FAILS(aio_fsync(O_SYNC, &request), EBADF);
	} else {
		CHECK(aio_return(&request) == BLOCK && holds(fd, 0, 1));
	}
}
