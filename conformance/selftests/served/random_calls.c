/* Usage: random_calls SEED STEPS. Three processes take turns at random calls on the files of the
 * working directory, and print each result. Two file systems that behave alike give one output. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <liburing.h>
#include <linux/aio_abi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#define PROCESSES 3
#define SLOTS 4
#define MOST (3 << 20)
#define WINDOW (256 << 10)
#define COUNT(array) (sizeof(array) / sizeof(*(array)))
#define ONE_OF(type, ...) ((type[]){ __VA_ARGS__ })[below(COUNT(((type[]){ __VA_ARGS__ })))]

static int fds[SLOTS], was_asynchronous[SLOTS], pipe_ends[2];
static FILE *streams[SLOTS];
static struct {
	char *bytes;
	int fd;
} maps[SLOTS];
static struct io_uring ring;
static aio_context_t context;
static char buffer[MOST] __attribute__((aligned(4096)));

static unsigned below(unsigned limit)
{
	return random() % limit;
}

static const char *name(void)
{
	return ONE_OF(const char *, "a", "a", "a", "b", "b", "c", "d", "d/e", "d/e");
}

/* Often near a block's end, and now and then more than the drive moves at once. */
static size_t amount(void)
{
	if (!below(300))
		return below(MOST);
	return ONE_OF(size_t, below(40), below(9000), 512 * below(20), 4096 * below(16) + below(3));
}

static char *fresh(size_t length)
{
	for (size_t i = 0, seed = random(); i < length; i++)
		buffer[i] = (seed + i * i / 7) % 255 + 1;
	return buffer;
}

static long show(const char *call, long result)
{
	printf(" %s=%ld", call, result < 0 ? -errno : result);
	return result;
}

static void show_data(const char *call, long length, const char *bytes)
{
	unsigned sum = 0;

	show(call, length);
	for (long i = 0; i < length; i++)
		sum = sum * 31 + bytes[i];
	printf(" sum=%x", sum);
}

static void show_status(const char *call, int result, const struct stat *found)
{
	if (!show(call, result))
		printf(" mode=%o links=%ld size=%ld", found->st_mode, (long)found->st_nlink,
		       S_ISDIR(found->st_mode) ? 0 : found->st_size);
}

#define SHOW(call, ...) show(#call, call(__VA_ARGS__))
#define READ(call, ...) show_data(#call, call(__VA_ARGS__), buffer)

static void open_again(int slot)
{
	int flags = ONE_OF(int, O_RDWR, O_RDWR, O_RDWR, O_RDWR, O_RDONLY, O_WRONLY) |
		    ONE_OF(int, O_CREAT, O_CREAT, O_CREAT, O_CREAT | O_EXCL, 0) |
		    ONE_OF(int, 0, 0, 0, 0, 0, O_APPEND, O_TRUNC, O_NOFOLLOW);
	int fd = below(20) ? open(name(), flags, 0664) : open(".", O_TMPFILE | O_RDWR, 0600);
	struct stat found;

	show("open", fd < 0 ? fd : 0);
	/* Linux lets go of a file some time after an asynchronous call, and so of its locks. */
	if (was_asynchronous[slot]) {
		flock(fds[slot], LOCK_UN);
		fcntl(fds[slot], F_OFD_SETLK, &(struct flock){ .l_type = F_UNLCK });
		was_asynchronous[slot] = 0;
	}
	if (fd < 0 || fstat(fd, &found))
		return;
	/* Each file system has errors of its own for data calls on a directory. */
	if (S_ISREG(found.st_mode))
		dup2(fd, fds[slot]);
	close(fd);
}

static void move_data(int fd, int other)
{
	size_t length = amount(), first = below(length + 1);
	off_t offset = amount(), target = amount();
	struct iovec pieces[] = { { buffer, first }, { buffer + first, length - first } };
	struct stat in, out;

	/* A copy within one file depends on the order of its pieces. */
	if (!fstat(fd, &in) && !fstat(other, &out) && in.st_ino == out.st_ino)
		other = -1;
	switch (below(12)) {
	case 0: READ(read, fd, buffer, length); break;
	case 1: SHOW(write, fd, fresh(length), length); break;
	case 2: READ(pread, fd, buffer, length, offset); break;
	case 3: SHOW(pwrite, fd, fresh(length), length, offset); break;
	case 4: READ(readv, fd, pieces, 2); break;
	case 5: fresh(length), SHOW(pwritev2, fd, pieces, 2, offset, ONE_OF(int, 0, RWF_APPEND)); break;
	case 6: SHOW(lseek, fd, offset - 100, ONE_OF(int, SEEK_SET, SEEK_CUR, SEEK_END)); break;
	case 7: SHOW(sendfile, other, fd, &offset, length); break;
	case 8: SHOW(copy_file_range, fd, &offset, other, &target, length, 0); break;
	case 9:
		/* How much a pipe takes at once depends on the pages that hold the data. */
		if ((long)(length = SHOW(splice, fd, &offset, pipe_ends[1], NULL, 1 + length % 8192, 0)) > 0)
			READ(read, pipe_ends[0], buffer, length);
		break;
	case 10:
		length %= 8192;
		if (write(pipe_ends[1], fresh(length), length) > 0 &&
		    SHOW(splice, pipe_ends[0], NULL, fd, &offset, length, 0) < 0)
			SHOW(read, pipe_ends[0], buffer, length);
		break;
	default: SHOW(syscall, SYS_write, fd, fresh(length), length);
	}
}

static void move_data_asynchronously(int fd)
{
	size_t length = amount();
	off_t offset = amount();
	int writes = below(2);
	char *bytes = writes ? fresh(length) : buffer;
	struct iocb request = { .aio_fildes = fd, .aio_buf = (size_t)bytes, .aio_nbytes = length,
				.aio_offset = offset, .aio_lio_opcode = writes }, *list = &request;
	struct io_event event;
	struct io_uring_cqe *cqe;

	if (below(3)) {
		offset = below(4) ? offset : -1;
		if (writes)
			io_uring_prep_write(io_uring_get_sqe(&ring), fd, bytes, length, offset);
		else
			io_uring_prep_read(io_uring_get_sqe(&ring), fd, bytes, length, offset);
		if (SHOW(io_uring_submit, &ring) != 1 || SHOW(io_uring_wait_cqe, &ring, &cqe))
			return;
		event.res = cqe->res;
		io_uring_cqe_seen(&ring, cqe);
	} else if (SHOW(syscall, SYS_io_submit, context, 1, &list) != 1 ||
		   SHOW(syscall, SYS_io_getevents, context, 1, 1, &event, NULL) != 1) {
		return;
	}
	errno = -event.res;
	show_data(writes ? "wrote" : "read", event.res, bytes);
}

static void resize(int fd)
{
	off_t size = amount(), length = amount();
	int punch = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;

	switch (below(4)) {
	case 0: SHOW(ftruncate, fd, size); break;
	case 1: SHOW(truncate, name(), size); break;
	default: SHOW(fallocate, fd, ONE_OF(int, 0, FALLOC_FL_KEEP_SIZE, punch), size, length);
	}
}

static void use_stream(int slot, int fd)
{
	const char *mode = ONE_OF(const char *, "r+", "r+", "r+", "a+", "a", "r", "w+");
	FILE *stream = streams[slot];
	size_t length = amount();
	struct stat found;

	if (!stream) {
		int own = below(2) ? dup(fd) : -1;

		stream = streams[slot] = own < 0 ? fopen(name(), mode) : fdopen(own, mode);
		if (show("fopen", stream ? 0 : -1))
			close(own);
		else if (fstat(fileno(stream), &found) || !S_ISREG(found.st_mode))
			fclose(stream), streams[slot] = NULL;
		return;
	}
	switch (below(8)) {
	case 0: SHOW(fclose, stream), streams[slot] = NULL; break;
	case 1: SHOW(fseek, stream, length, ONE_OF(int, SEEK_SET, SEEK_END)); break;
	case 2: SHOW(fflush, stream), SHOW(ftell, stream); break;
	case 3:
	case 4: SHOW(fseek, stream, 0, SEEK_CUR), READ(fread, buffer, 1, length, stream); break;
	default: SHOW(fseek, stream, 0, SEEK_CUR), SHOW(fwrite, fresh(length), 1, length, stream);
	}
}

static void use_mapping(int slot, int fd)
{
	char *bytes = maps[slot].bytes;
	long offset = amount(), length = amount();
	struct stat found;

	if (!bytes) {
		bytes = mmap(NULL, WINDOW, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
		if (!show("mmap", bytes == MAP_FAILED ? -1 : 0))
			maps[slot].bytes = bytes, maps[slot].fd = dup(fd);
		return;
	}
	fstat(maps[slot].fd, &found);
	long end = found.st_size < WINDOW ? found.st_size : WINDOW;

	offset %= end + 1;
	length %= end - offset + 1;
	switch (below(8)) {
	case 0:
	case 1: SHOW(munmap, bytes, WINDOW), close(maps[slot].fd), maps[slot].bytes = NULL; break;
	case 2: SHOW(msync, bytes, WINDOW, below(8) ? MS_ASYNC : MS_SYNC); break;
	case 3:
	case 4: memcpy(bytes + offset, fresh(length), length), show("stored", length); break;
	default: show_data("mapped", length, bytes + offset);
	}
}

static void use_lock(int fd)
{
	struct flock lock = { .l_type = ONE_OF(int, F_RDLCK, F_WRLCK, F_UNLCK), .l_start = below(8),
			      .l_len = below(4), .l_whence = ONE_OF(int, SEEK_SET, SEEK_SET, SEEK_END) };

	switch (below(4)) {
	case 0: SHOW(flock, fd, ONE_OF(int, LOCK_SH, LOCK_EX, LOCK_UN) | LOCK_NB); break;
	case 1:
		lock.l_type = ONE_OF(int, F_RDLCK, F_WRLCK);
		SHOW(fcntl, fd, ONE_OF(int, F_GETLK, F_OFD_GETLK), &lock);
		show("free", lock.l_type == F_UNLCK);
		break;
	default: SHOW(fcntl, fd, ONE_OF(int, F_SETLK, F_SETLK, F_OFD_SETLK), &lock);
	}
}

static void list_directory(void)
{
	struct dirent **entries;

	for (int count = SHOW(scandir, ONE_OF(const char *, ".", "d"), &entries, NULL, alphasort);
	     count-- > 0;)
		printf(" %s:%d", entries[count]->d_name, entries[count]->d_type);
}

static void use_names(int fd)
{
	const char *path = name(), *other = name();
	struct timespec times[] = { { below(1 << 30), below(1000) }, { below(1 << 30), 7 } };
	struct stat found;

	switch (below(16)) {
	case 0: SHOW(renameat2, AT_FDCWD, path, AT_FDCWD, other, below(3)); break;
	case 1: SHOW(link, path, other); break;
	case 2:
	case 3: SHOW(remove, path); break;
	case 4: SHOW(mkdir, "d", 0775); break;
	case 5: SHOW(symlink, "b", "c"); break;
	case 6: READ(readlink, path, buffer, 100); break;
	case 7: SHOW(fchmod, fd, 0600 | below(0100)); break;
	case 8: SHOW(access, path, below(8)); break;
	case 9: list_directory(); break;
	case 10: SHOW(fsetxattr, fd, "user.x", fresh(9), below(9), below(3)); break;
	case 11: READ(fgetxattr, fd, "user.x", buffer, 1 + below(9)); break;
	case 12:
		if (!SHOW(futimens, fd, times) && !fstat(fd, &found))
			printf(" time=%ld.%ld", found.st_mtim.tv_sec, found.st_mtim.tv_nsec);
		break;
	case 13: show_status("lstat", lstat(path, &found), &found); break;
	case 14: show_status("fstat", syscall(SYS_fstat, fd, &found), &found); break;
	default: below(8) ? SHOW(fcntl, fd, F_SETFL, below(4) ? 0 : O_APPEND) : SHOW(fdatasync, fd);
	}
}

static void step(void)
{
	int slot = below(SLOTS), fd = fds[slot];

	switch (below(16)) {
	case 0: open_again(slot); break;
	case 1: resize(fd); break;
	case 2:
	case 3: use_stream(slot, fd); break;
	case 4: use_mapping(slot % 2, fd); break;
	case 5:
	case 6: use_lock(fd); break;
	case 7:
	case 8: use_names(fd); break;
	case 9:
	case 10: move_data_asynchronously(fd), was_asynchronous[slot] = 1; break;
	default: move_data(fd, fds[below(SLOTS)]);
	}
	printf(" at=%ld\n", lseek(fd, 0, SEEK_CUR));
	fflush(stdout);
}

/* Takes a step for each byte that comes, and answers it. */
static void work(unsigned seed, int turns, int answers)
{
	char byte;

	srandom(seed);
	if (pipe(pipe_ends) || io_uring_queue_init(4, &ring, 0) || syscall(SYS_io_setup, 1, &context))
		exit(1);
	for (int slot = 0; slot < SLOTS; slot++)
		if ((fds[slot] = open("a", O_RDWR | O_CREAT, 0644)) < 0)
			exit(1);
	do {
		if (write(answers, "", 1) != 1 || read(turns, &byte, 1) != 1)
			exit(1);
	} while (byte && (step(), 1));
	exit(0);
}

int main(int argc, char **argv)
{
	int turns[PROCESSES][2], answers[PROCESSES][2], status;
	unsigned seed = argc == 3 ? atoi(argv[1]) : 0;
	char byte;

	umask(027);
	for (int i = 0; i < PROCESSES; i++) {
		if (argc != 3 || pipe(turns[i]) || pipe(answers[i]))
			return 1;
		if (!fork())
			work(seed * PROCESSES + i, turns[i][0], answers[i][1]);
		if (close(answers[i][1]) || read(answers[i][0], &byte, 1) != 1)
			return 1;
	}
	srandom(seed);
	for (int left = atoi(argv[2]); left > 0; left--) {
		int i = below(PROCESSES);

		if (write(turns[i][1], "s", 1) != 1 || read(answers[i][0], &byte, 1) != 1)
			return 1;
	}
	for (int i = 0; i < PROCESSES; i++)
		if (write(turns[i][1], "", 1) != 1 || wait(&status) < 0 || status)
			return 1;
	return 0;
}
