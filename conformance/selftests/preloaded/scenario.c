#include "scenario.h"

#include <time.h>

static struct {
	const char *name;
	void (*run)(const char *path);
} scenarios[200];
static int scenario_count;

void add_scenario(const char *name, void (*run)(const char *path))
{
	scenarios[scenario_count].name = name;
	scenarios[scenario_count++].run = run;
}

void expect(long long got, long long wanted, const char *text, const char *file, int line)
{
	if (got != wanted) {
		fprintf(stderr, "%s:%d: %s is %lld, not %lld (errno: %m)\n", file, line, text, got, wanted);
		exit(1);
	}
}

char *filled(size_t size, int byte)
{
	return memset(aligned_alloc(BLOCK, (size + BLOCK - 1) / BLOCK * BLOCK), byte, size);
}

int is_all(const char *bytes, size_t size, int byte)
{
	return bytes[0] == (char)byte && !memcmp(bytes, bytes + 1, size - 1);
}

int must_open(const char *path, int flags)
{
	int fd = open(path, flags, 0600);

	CHECK(fd >= 0);
	return fd;
}

double seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec + now.tv_nsec / 1e9;
}

struct io_uring *new_ring(unsigned entries, unsigned flags)
{
	struct io_uring *ring = malloc(sizeof(*ring));

	if (getenv("SCENARIO_CQE32"))
		flags |= IORING_SETUP_CQE32;
	EQUAL(io_uring_queue_init(entries, ring, flags), 0);
	return ring;
}

void tag(struct io_uring_sqe *sqe, __u64 user_data, unsigned flags)
{
	sqe->user_data = user_data;
	sqe->flags |= flags;
}

void queue_write(struct io_uring *ring, int fd, int block, __u64 user_data, unsigned flags)
{
	struct io_uring_sqe *sqe = io_uring_get_sqe(ring);

	io_uring_prep_write(sqe, fd, filled(BLOCK, block + 1), BLOCK, (off_t)block * BLOCK);
	tag(sqe, user_data, flags);
}

int holds(int fd, int block, int byte)
{
	char back[BLOCK];

	return pread(fd, back, BLOCK, (off_t)block * BLOCK) == BLOCK && is_all(back, BLOCK, byte);
}

struct completion next_completion(struct io_uring *ring)
{
	struct io_uring_cqe *cqe;

	EQUAL(io_uring_wait_cqe(ring, &cqe), 0);
	struct completion next = { cqe->user_data, cqe->res, 0 };

	if (ring->flags & IORING_SETUP_CQE32)
		next.extra = cqe->big_cqe[0];
	io_uring_cqe_seen(ring, cqe);
	return next;
}

void collect(struct io_uring *ring, int count, int *results)
{
	char *seen = calloc(count, 1);

	for (int i = 0; i < count; i++) {
		struct completion next = next_completion(ring);

		CHECK(next.user_data < (__u64)count && !seen[next.user_data]++);
		results[next.user_data] = next.res;
	}
	free(seen);
}

int main(int argc, char **argv)
{
	alarm(300);
	for (int i = 0; argc == 3 && i < scenario_count; i++) {
		if (!strcmp(argv[1], scenarios[i].name)) {
			scenarios[i].run(argv[2]);
			return 0;
		}
	}
	fprintf(stderr, "usage: scenario NAME PATH\n");
	return 2;
}
