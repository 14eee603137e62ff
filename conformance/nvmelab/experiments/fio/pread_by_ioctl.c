/*
 * fio has no engine for the NVMe ioctl, unless it is built with xNVMe. Preloaded, this makes one of
 * its psync engine. The character node has no pread of its own, so a fio that ignores it fails.
 *
 * The variables NVMELAB_NSID and NVMELAB_BLOCK_SIZE must describe the namespace.
 */
#include <errno.h>
#include <linux/nvme_ioctl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { OPCODE_READ = 0x02 };

static uint32_t nsid, block_size;

/* It does not call strtoul, which a recent glibc renames to something that an older one lacks. */
static uint32_t number_in(const char *variable)
{
	uint32_t number = 0;

	for (const char *digit = getenv(variable); digit && *digit; digit++)
		number = 10 * number + (*digit - '0');
	return number;
}

__attribute__((constructor)) static void read_variables(void)
{
	nsid = number_in("NVMELAB_NSID");
	block_size = number_in("NVMELAB_BLOCK_SIZE");
}

ssize_t pread64(int file, void *buffer, size_t size, off64_t offset)
{
	uint64_t lba = offset / block_size;
	struct nvme_passthru_cmd64 command = {
		.opcode = OPCODE_READ,
		.nsid = nsid,
		.addr = (uintptr_t)buffer,
		.data_len = size,
		.cdw10 = lba,
		.cdw11 = lba >> 32,
		.cdw12 = size / block_size - 1,
	};
	int status = ioctl(file, NVME_IOCTL_IO64_CMD, &command);

	if (status > 0)
		errno = EIO;
	return status ? -1 : (ssize_t)size;
}
