/* A scenario is run by name on one path. It ends with status 1 at the first check that fails. */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <liburing.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define BLOCK 4096

void add_scenario(const char *name, void (*run)(const char *path));

#define SCENARIO(name)                                                  \
	static void scenario_##name(const char *path);                  \
	__attribute__((constructor)) static void add_##name(void)       \
	{                                                               \
		add_scenario(#name, scenario_##name);                   \
	}                                                               \
	static void scenario_##name(const char *path [[maybe_unused]])

void expect(long long got, long long wanted, const char *text, const char *file, int line);

#define EQUAL(got, wanted) expect((long long)(got), (long long)(wanted), #got, __FILE__, __LINE__)
#define CHECK(condition) EQUAL(!!(condition), 1)
#define FAILS(call, error) EQUAL((call) == -1 ? errno : 0, error)

/* Aligned, and filled with the byte. */
char *filled(size_t size, int byte);
int is_all(const char *bytes, size_t size, int byte);
int must_open(const char *path, int flags);
double seconds(void);

/* With SCENARIO_CQE32 in the environment, every ring has big completions. */
struct io_uring *new_ring(unsigned entries, unsigned flags);
/* Gives an entry that has been prepared its tag and flags. */
void tag(struct io_uring_sqe *sqe, __u64 user_data, unsigned flags);
/* Fills a block with its number plus one. */
void queue_write(struct io_uring *ring, int fd, int block, __u64 user_data, unsigned flags);
int holds(int fd, int block, int byte);

struct completion {
	__u64 user_data;
	int res;
	__u64 extra;
};

struct completion next_completion(struct io_uring *ring);

#define COMPLETES(ring, wanted_tag, wanted_res)                   \
	do {                                                      \
		struct completion next = next_completion(ring);   \
		EQUAL(next.user_data, wanted_tag);                \
		EQUAL(next.res, wanted_res);                      \
	} while (0)

/* Takes `count` completions in any order. Each one's result goes at the index that is its tag. */
void collect(struct io_uring *ring, int count, int *results);
