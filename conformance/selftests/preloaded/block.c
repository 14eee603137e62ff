/* The block layer's ioctls and fallocate, on blocks of 4 KiB. The values are Linux's. */
#include <linux/blkzoned.h>
#include <linux/fs.h>
#include <sys/ioctl.h>

#include "scenario.h"

#define MIB (1L << 20)
#define ZONE (8 * MIB / 512)
#define PUNCH (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE)

static int on_range(int fd, unsigned long code, __u64 start, __u64 length)
{
	__u64 range[] = { start, length };

	return ioctl(fd, code, range);
}

/* Fills 6 MiB, and checks that `clear` then zeroes all of it but the first and the last block. */
static void check_clearing(const char *path, int (*clear)(int fd, long start, long length))
{
	int fd = must_open(path, O_RDWR | O_DIRECT);
	long size = 6 * MIB;
	char *data = filled(size, 7);

	EQUAL(pwrite(fd, data, size, MIB), size);
	EQUAL(clear(fd, MIB + BLOCK, size - 2 * BLOCK), 0);
	EQUAL(pread(fd, data, size, MIB), size);
	CHECK(is_all(data, BLOCK, 7) && is_all(data + size - BLOCK, BLOCK, 7));
	CHECK(is_all(data + BLOCK, size - 2 * BLOCK, 0));
}

static int discard(int fd, long start, long length)
{
	return on_range(fd, BLKDISCARD, start, length);
}

static int zero_out(int fd, long start, long length)
{
	return on_range(fd, BLKZEROOUT, start, length);
}

static int zero_range(int fd, long start, long length)
{
	return fallocate(fd, FALLOC_FL_ZERO_RANGE, start, length);
}

static int punch_by_ring(int fd, long start, long length)
{
	struct io_uring *ring = new_ring(4, 0);

	io_uring_prep_fallocate(io_uring_get_sqe(ring), fd, PUNCH, start, length);
	EQUAL(io_uring_submit(ring), 1);
	return next_completion(ring).res;
}

SCENARIO(clearing_ranges)
{
	check_clearing(path, discard);
	check_clearing(path, zero_out);
	check_clearing(path, zero_range);
	check_clearing(path, punch_by_ring);
}

/* The drive has neither Write Zeroes nor Dataset Management. */
SCENARIO(without_the_commands)
{
	int fd = must_open(path, O_RDWR);

	check_clearing(path, zero_out);
	FAILS(discard(fd, 0, BLOCK), EOPNOTSUPP);
	FAILS(fallocate(fd, PUNCH, 0, BLOCK), EOPNOTSUPP);
}

SCENARIO(bad_ranges)
{
	int fd = must_open(path, O_RDWR), reader = must_open(path, O_RDONLY);
	long size = lseek(fd, 0, SEEK_END);
	int (*calls[])(int, long, long) = { discard, zero_out, zero_range };

	for (int i = 0; i < 3; i++) {
		FAILS(calls[i](reader, 0, BLOCK), EBADF);
		FAILS(calls[i](fd, 512, BLOCK), EINVAL);
		FAILS(calls[i](fd, 0, 512), EINVAL);
		FAILS(calls[i](fd, 0, 0), EINVAL);
		FAILS(calls[i](fd, BLOCK, -BLOCK), EINVAL);
		FAILS(calls[i](fd, size - BLOCK, 2 * BLOCK), EINVAL);
	}
	FAILS(ioctl(fd, BLKDISCARD, NULL), EFAULT);
	FAILS(on_range(fd, BLKSECDISCARD, 0, BLOCK), EOPNOTSUPP);
	FAILS(on_range(fd, BLKRESETZONE, 0, ZONE), ENOTTY);
	EQUAL(fallocate(fd, PUNCH, size - BLOCK, 2 * BLOCK), 0);
	FAILS(fallocate(fd, PUNCH, size, BLOCK), EINVAL);
	FAILS(fallocate(fd, 0, 0, BLOCK), EOPNOTSUPP);
	FAILS(fallocate(fd, FALLOC_FL_COLLAPSE_RANGE, 0, BLOCK), EOPNOTSUPP);
	EQUAL(posix_fallocate(fd, 0, BLOCK), ENODEV);
}

static struct blk_zone_report *report_zones(int fd, __u64 sector, unsigned count)
{
	struct blk_zone_report *report = calloc(1 + count, sizeof(struct blk_zone));

	report->sector = sector;
	report->nr_zones = count;
	return ioctl(fd, BLKREPORTZONE, report) ? NULL : report;
}

#define ZONE_IS(fd, number, condition, written)                                       \
	do {                                                                          \
		struct blk_zone *zone = report_zones(fd, (number) * ZONE, 1)->zones;  \
		EQUAL(zone->cond, BLK_ZONE_COND_##condition);                         \
		EQUAL(zone->wp - zone->start, written);                               \
	} while (0)

SCENARIO(zones_are_reported)
{
	int fd = must_open(path, O_RDONLY);
	struct blk_zone_report *report = report_zones(fd, ZONE + 9, 200);

	CHECK(report && report->flags == BLK_ZONE_REP_CAPACITY);
	EQUAL(report->nr_zones, 127);
	for (int i = 0; i < 127; i++) {
		struct blk_zone *zone = &report->zones[i];

		EQUAL(zone->start, (i + 1) * ZONE);
		CHECK(zone->len == ZONE && zone->capacity == 6 * MIB / 512);
		EQUAL(zone->type, BLK_ZONE_TYPE_SEQWRITE_REQ);
	}
	EQUAL(report_zones(fd, 128 * ZONE, 1)->nr_zones, 0);
	CHECK(!report_zones(fd, 0, 0) && errno == EINVAL);
}

SCENARIO(zones_are_managed)
{
	int fd = must_open(path, O_RDWR | O_DIRECT);

	EQUAL(pwrite(fd, filled(BLOCK, 1), BLOCK, 8 * MIB), BLOCK);
	ZONE_IS(fd, 1, IMP_OPEN, 8);
	EQUAL(on_range(fd, BLKOPENZONE, ZONE, 2 * ZONE), 0);
	ZONE_IS(fd, 2, EXP_OPEN, 0);
	ZONE_IS(fd, 3, EMPTY, 0);
	EQUAL(on_range(fd, BLKCLOSEZONE, ZONE, ZONE), 0);
	ZONE_IS(fd, 1, CLOSED, 8);
	EQUAL(on_range(fd, BLKFINISHZONE, ZONE, 2 * ZONE), 0);
	EQUAL(on_range(fd, BLKRESETZONE, ZONE, ZONE), 0);
	ZONE_IS(fd, 1, EMPTY, 0);
	ZONE_IS(fd, 2, FULL, ZONE);
	EQUAL(on_range(fd, BLKRESETZONE, 0, 128 * ZONE), 0);
	ZONE_IS(fd, 2, EMPTY, 0);

	FAILS(on_range(fd, BLKOPENZONE, 0, 15 * ZONE), EOVERFLOW);
	FAILS(on_range(must_open(path, O_RDONLY), BLKRESETZONE, 0, ZONE), EBADF);
	FAILS(on_range(fd, BLKRESETZONE, 8, ZONE), EINVAL);
	FAILS(on_range(fd, BLKRESETZONE, 0, 8), EINVAL);
	FAILS(on_range(fd, BLKRESETZONE, 0, 0), EINVAL);
	FAILS(on_range(fd, BLKRESETZONE, 127 * ZONE, 2 * ZONE), EINVAL);
}

/* This one needs a grant of the second zone alone. */
SCENARIO(within_a_grant)
{
	int fd = must_open(path, O_RDWR);

	EQUAL(zero_out(fd, 8 * MIB, BLOCK), 0);
	ZONE_IS(fd, 1, IMP_OPEN, 8);
	FAILS(on_range(fd, BLKRESETZONE, 0, 128 * ZONE), EACCES);
	FAILS(on_range(fd, BLKFINISHZONE, 0, ZONE), EACCES);
	FAILS(zero_out(fd, 0, BLOCK), EACCES);
	FAILS(discard(fd, 0, BLOCK), EACCES);
	ZONE_IS(fd, 0, EMPTY, 0);
	EQUAL(on_range(fd, BLKRESETZONE, ZONE, ZONE), 0);
	ZONE_IS(fd, 1, EMPTY, 0);
}
