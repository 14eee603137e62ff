/* Random calls on 64 KiB of text, from the seed in SEED. Each prints its outcome, to be compared.
 * None writes past the end, where a file would grow and a block device would not.
 */
#include <sys/uio.h>
#include <wchar.h>

#include "scenario.h"

#define SIZE 65536
#define MOST 9000
#define SHOW(call) printf("%s = %ld\n", #call, (long)(call))

static char data[MOST + 1];

static long below(long limit)
{
	return random() % limit;
}

/* Mostly small, so that many calls meet in one buffer. */
static long some_length(void)
{
	return 1 + below(below(4) ? 100 : MOST);
}

static char *letters(long length)
{
	for (long i = 0; i < length; i++)
		data[i] = below(30) ? 'a' + below(26) : '\n';
	data[length] = 0;
	return data;
}

static unsigned checksum(long length)
{
	unsigned sum = length;

	for (long i = 0; i < length; i++)
		sum = sum * 31 + data[i];
	return sum;
}

static void reposition(FILE *stream)
{
	long here = ftell(stream), near = here + below(200) - 100;
	long there = below(3) && near >= 0 && near <= SIZE ? near : below(SIZE + 1);
	int whence = below(3);
	long origins[] = { [SEEK_SET] = 0, [SEEK_CUR] = here, [SEEK_END] = SIZE };

	SHOW(fseek(stream, there - origins[whence], whence));
}

static void read_some(FILE *stream, int is_wide)
{
	long length = some_length();

	if (is_wide) {
		while (length--)
			data[0] += fgetwc(stream);
		SHOW(checksum(1));
	} else if (below(2)) {
		SHOW(checksum(fread(data, 1, length, stream)));
	} else if (below(2)) {
		SHOW(fgets(data, length + 1, stream) ? checksum(strlen(data)) : 0);
	} else {
		SHOW(ungetc(fgetc(stream), stream));
	}
}

static void write_some(FILE *stream, int is_wide)
{
	long length = some_length();

	if (ftell(stream) + length > SIZE)
		return;
	if (is_wide)
		SHOW(fwprintf(stream, L"%s", letters(length)));
	else if (below(2))
		SHOW(fwrite(letters(length), 1, length, stream));
	else
		SHOW(fprintf(stream, "%s", letters(length)));
}

static void use_descriptor(FILE *stream)
{
	long length = some_length(), place = below(SIZE - length);
	struct iovec halves[] = { { data, length / 2 }, { data + length / 2, length - length / 2 } };
	int fd = fileno(stream);

	SHOW(fflush(stream));
	SHOW(lseek(fd, 0, SEEK_CUR));
	SHOW(pwrite(fd, letters(length), length, below(SIZE - length)));
	SHOW(lseek(fd, place - SIZE, SEEK_END));
	SHOW(below(2) ? writev(fd, halves, 2) : checksum(readv(fd, halves, 2)));
	SHOW(fseek(stream, below(SIZE), SEEK_SET));
}

static FILE *open_somehow(const char *path, FILE *old)
{
	const char *modes[] = { "r+", "r+b", "r+e", "r" };
	const char *mode = modes[below(4)];

	if (old && below(3) == 0)
		return freopen(below(2) ? path : NULL, mode, old);
	if (old)
		SHOW(fclose(old));
	if (below(2))
		return fopen(path, mode);
	return fdopen(must_open(path, O_RDWR), below(2) ? "w+" : mode);
}

SCENARIO(random_stdio)
{
	static char buffer[MOST];
	FILE *stream = NULL;

	srandom(atoi(getenv("SEED")));
	for (int round = 0; round < 20; round++) {
		int is_wide = below(5) == 0;

		CHECK(stream = open_somehow(path, stream));
		if (!is_wide && below(2))
			SHOW(setvbuf(stream, buffer, below(3), some_length()));
		SHOW(fwide(stream, is_wide ? 1 : -1));
		for (int step = 0; step < 60; step++) {
			void (*transfer)(FILE *, int) = below(2) ? read_some : write_some;

			for (int count = below(3); count >= 0; count--)
				transfer(stream, is_wide);
			printf("at %ld, end %d, error %d\n", ftell(stream), feof(stream), ferror(stream));
			if (!is_wide && below(8) == 0)
				use_descriptor(stream);
			else if (below(2))
				reposition(stream);
			else
				SHOW(fseek(stream, 0, SEEK_CUR));
		}
	}
	SHOW(fclose(stream));
}

/* It adds one to each of 1000 records, as a simple database would. */
SCENARIO(update_in_place)
{
	FILE *stream = fopen(path, "r+");
	long record[8];

	for (long i = 0; i < 1000; i++) {
		EQUAL(fread(record, sizeof(record), 1, stream), 1);
		record[0]++;
		EQUAL(fseek(stream, i * sizeof(record), SEEK_SET), 0);
		EQUAL(fwrite(record, sizeof(record), 1, stream), 1);
		EQUAL(fseek(stream, 0, SEEK_CUR), 0);
	}
	EQUAL(fclose(stream), 0);
}
