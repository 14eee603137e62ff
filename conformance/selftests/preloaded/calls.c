/* libc's calls on a block node or a file of 16 MiB of zeros. Each also holds on Linux's own file. */
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <wchar.h>

#include "scenario.h"

SCENARIO(parts_of_blocks)
{
	int fd = must_open(path, O_RDWR);
	char *back = filled(3 * BLOCK, 9);

	EQUAL(pwrite(fd, filled(3 * BLOCK, 1), 3 * BLOCK, 0), 3 * BLOCK);
	EQUAL(pwrite(fd, filled(5000, 2), 5000, 100), 5000);

	EQUAL(pread(fd, back, 3 * BLOCK - 1, 1), 3 * BLOCK - 1);
	CHECK(is_all(back, 99, 1) && is_all(back + 99, 5000, 2));
	CHECK(is_all(back + 5099, 3 * BLOCK - 5100, 1) && back[3 * BLOCK - 1] == 9);
}

SCENARIO(more_than_one_command)
{
	int fd = must_open(path, O_RDWR);
	size_t size = 9 << 20;
	char *data = filled(size, 0), *back = filled(size, 0);
	struct iovec out[] = { { data, 7 }, { NULL, 0 }, { data + 7, size - 7 } };
	struct iovec in[] = { { back, 5 << 20 }, { back + (5 << 20), size - (5 << 20) } };

	for (size_t i = 0; i < size; i++)
		data[i] = i % 251;
	EQUAL(pwritev(fd, out, 3, 333), size);
	EQUAL(preadv(fd, in, 2, 333), size);
	CHECK(!memcmp(data, back, size));
}

SCENARIO(one_position_for_copies)
{
	int fd = must_open(path, O_RDWR), copy = dup(fd), status;
	char back[8] = "";

	EQUAL(write(fd, "ab", 2), 2);
	EQUAL(close(fd), 0);
	FAILS(write(fd, "xx", 2), EBADF);
	if (!fork())
		_exit(write(copy, "cd", 2) != 2);
	CHECK(wait(&status) > 0 && status == 0);
	EQUAL(write(fcntl(copy, F_DUPFD, 100), "ef", 2), 2);

	EQUAL(lseek(copy, 0, SEEK_CUR), 6);
	EQUAL(lseek(copy, 1, SEEK_SET), 1);
	EQUAL(read(copy, back, 5), 5);
	CHECK(!strcmp(back, "bcdef"));
}

SCENARIO(the_end)
{
	int fd = must_open(path, O_RDWR);
	char *back = filled(BLOCK, 9);

	EQUAL(lseek(fd, -10, SEEK_END), (16 << 20) - 10);
	EQUAL(write(fd, "0123456789", 10), 10);
	EQUAL(read(fd, back, BLOCK), 0);
	EQUAL(pread(fd, back, BLOCK, (16 << 20) - 4), 4);
	CHECK(!memcmp(back, "6789\x09", 5));
}

SCENARIO(bad_arguments)
{
	int reader = must_open(path, O_RDONLY), writer = must_open(path, O_WRONLY);
	char *sealed = mmap(NULL, BLOCK, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), byte;
	char *forbidden = mmap(NULL, BLOCK, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	FAILS(write(reader, "x", 1), EBADF);
	FAILS(read(writer, &byte, 1), EBADF);
	FAILS(read(reader, sealed, BLOCK), EFAULT);
	FAILS(write(writer, forbidden, BLOCK), EFAULT);
	FAILS(pread(reader, &byte, 1, -1), EINVAL);
	FAILS(open(path, O_CREAT | O_EXCL, 0600), EEXIST);
	FAILS(open(path, O_DIRECTORY), ENOTDIR);
	EQUAL(fcntl(writer, F_GETFL) & O_ACCMODE, O_WRONLY);
	EQUAL(write(writer, sealed, BLOCK), BLOCK);
}

SCENARIO(streams)
{
	FILE *stream = fopen(path, "r+");
	struct stat by_name, by_number;
	char line[20];

	CHECK(stream && fprintf(stream, "one\ntwo\n") == 8);
	EQUAL(fseek(stream, 4, SEEK_SET), 0);
	CHECK(fgets(line, sizeof(line), stream) && !strcmp(line, "two\n"));
	CHECK(!stat(path, &by_name) && !fstat(fileno(stream), &by_number));
	CHECK(by_name.st_ino == by_number.st_ino && by_name.st_mode == by_number.st_mode);
	EQUAL(fclose(stream), 0);
}

SCENARIO(reopening_a_stream)
{
	FILE *stream = freopen("/dev/zero", "r", fopen(path, "r"));

	CHECK(stream);
	EQUAL(fgetwc(stream), 0);
}

static int shared_fd;

static void *write_own_bytes(void *number)
{
	char byte = (long)number + 1;

	for (long at = (long)number; at < 800; at += 4)
		EQUAL(pwrite(shared_fd, &byte, 1, at), 1);
	return NULL;
}

SCENARIO(threads_in_one_block)
{
	pthread_t threads[4];
	char back[800];

	shared_fd = must_open(path, O_RDWR);
	for (long i = 0; i < 4; i++)
		pthread_create(&threads[i], NULL, write_own_bytes, (void *)i);
	for (int i = 0; i < 4; i++)
		pthread_join(threads[i], NULL);

	EQUAL(pread(shared_fd, back, 800, 0), 800);
	for (int at = 0; at < 800; at++)
		EQUAL(back[at], at % 4 + 1);
}

static void *read_for_ever(void *fd)
{
	char byte;

	return (void *)read(*(int *)fd, &byte, 1);
}

SCENARIO(cancelling_a_thread)
{
	int ends[2];
	pthread_t thread;
	void *result;

	EQUAL(write(must_open(path, O_WRONLY), "x", 1), 1);
	EQUAL(pipe(ends), 0);
	pthread_create(&thread, NULL, read_for_ever, ends);
	usleep(10000);
	pthread_cancel(thread);
	pthread_join(thread, &result);
	CHECK(result == PTHREAD_CANCELED);
}

SCENARIO(closing_every_descriptor)
{
	char byte;

	EQUAL(write(must_open(path, O_WRONLY), "x", 1), 1);
	closefrom(3);
	for (int fd = 3; fd < 600; fd++)
		EQUAL(dup(STDIN_FILENO), fd);

	EQUAL(read(must_open(path, O_RDONLY), &byte, 1), 1);
	EQUAL(byte, 'x');
	for (int fd = 3; fd < 600; fd++)
		CHECK(fcntl(fd, F_GETFD) >= 0);
}
