/* The memory in which the client lays out commands and buffers. */
#include <err.h>
#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#include "agent.h"

#define ARENA_SIZE (128u << 20)
#define MAX_REGIONS 64

static struct region {
	uint64_t address, size;
} regions[MAX_REGIONS];
static unsigned region_count;

/* A child does not inherit it, so a buffer that is pinned for a device is never copied away. */
static int add_region(uint64_t size, int flags, int descriptor, uint64_t offset)
{
	if (region_count == MAX_REGIONS)
		return -ENOMEM;
	void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, descriptor, offset);

	if (start == MAP_FAILED || madvise(start, size, MADV_DONTFORK))
		return -errno;
	regions[region_count++] = (struct region){ (uintptr_t)start, size };
	return 0;
}

void map_arena(struct greeting *greeting)
{
	region_count = 0;
	/*
	 * Below 4 GiB, since a kernel that is built for x32 may cut the pointers of a deferred NVMe
	 * command to 32 bits: see docs/results/linux-passthrough.md.
	 */
	if (add_region(ARENA_SIZE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_32BIT, -1, 0))
		err(1, "cannot map the arena");
	greeting->arena_address = regions[0].address;
	greeting->arena_size = ARENA_SIZE;
}

int arena_map(const struct request *request, char *data)
{
	int descriptor;

	if (request->length != sizeof(descriptor))
		return -EINVAL;
	memcpy(&descriptor, data, sizeof(descriptor));
	int error = add_region(request->arg[0], request->arg[1], descriptor, request->arg[2]);

	if (!error)
		reply_with(&regions[region_count - 1].address, sizeof(uint64_t));
	return error;
}

/* NULL unless the whole range is in one region. */
static char *locate(uint64_t address, uint64_t size)
{
	for (struct region *region = regions; region < regions + region_count; region++) {
		uint64_t offset = address - region->address;

		if (offset <= region->size && size <= region->size - offset)
			return (char *)address;
	}
	return NULL;
}

int arena_store(const struct request *request, char *data)
{
	char *place = locate(request->arg[0], request->length);

	if (!place)
		return -EFAULT;
	memcpy(place, data, request->length);
	return 0;
}

int arena_fill(const struct request *request, char *data [[maybe_unused]])
{
	char *place = locate(request->arg[0], request->arg[1]);

	if (!place)
		return -EFAULT;
	memset(place, request->arg[2], request->arg[1]);
	return 0;
}

int arena_load(const struct request *request, char *data [[maybe_unused]])
{
	char *place = locate(request->arg[0], request->arg[1]);

	if (!place)
		return -EFAULT;
	reply_with(place, request->arg[1]);
	return 0;
}
