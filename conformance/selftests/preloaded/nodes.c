/* Calls on a block node that do not move data. Those named like_linux_* also hold in a guest. */
#include <dirent.h>
#include <glob.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <sys/xattr.h>

#include "scenario.h"

SCENARIO(like_linux_the_end_is_fixed)
{
	int fd = must_open(path, O_RDWR | O_DIRECT);
	long size = lseek(fd, 0, SEEK_END);
	FILE *appending = fopen(path, "a");

	FAILS(write(fd, filled(BLOCK, 1), BLOCK), ENOSPC);
	FAILS(lseek(fd, 1, SEEK_CUR), EINVAL);
	FAILS(lseek(fd, size + 1, SEEK_SET), EINVAL);
	FAILS(lseek(fd, -size - 1, SEEK_END), EINVAL);
	FAILS(lseek(fd, 0, SEEK_HOLE), EINVAL);
	EQUAL(lseek(fd, 0, SEEK_CUR), size);
	FAILS(ftruncate(fd, 0), EINVAL);
	FAILS(lseek(must_open("/dev/ng0n1", O_RDONLY), 0, SEEK_SET), ESPIPE);

	EQUAL(ftell(appending), size);
	EQUAL(fputc('x', appending), 'x');
	FAILS(fflush(appending), ENOSPC);
	CHECK(ferror(appending));
	EQUAL(ftell(fdopen(must_open(path, O_WRONLY), "a")), size);
	CHECK(!fdopen(must_open(path, O_RDONLY), "w") && errno == EINVAL);
}

static void do_nothing(int signal [[maybe_unused]])
{
}

SCENARIO(like_linux_locks_belong_to_an_open_file)
{
	int first = must_open(path, O_RDONLY), second = must_open(path, O_WRONLY), copy = dup(first);
	struct sigaction action = { .sa_handler = do_nothing };
	int status;

	EQUAL(flock(first, LOCK_SH), 0);
	EQUAL(flock(second, LOCK_SH | LOCK_NB), 0);
	FAILS(flock(second, LOCK_EX | LOCK_NB), EWOULDBLOCK);
	EQUAL(flock(copy, LOCK_EX | LOCK_NB), 0);
	EQUAL(flock(must_open("/dev/ng0n1", O_RDONLY), LOCK_EX | LOCK_NB), 0);
	close(first);
	FAILS(flock(second, LOCK_SH | LOCK_NB), EWOULDBLOCK);

	sigaction(SIGALRM, &action, NULL);
	ualarm(10000, 10000);
	FAILS(flock(second, LOCK_SH), EINTR);
	ualarm(0, 0);

	if (!fork()) {
		usleep(20000);
		raise(SIGKILL);
	}
	close(copy);
	EQUAL(flock(second, LOCK_EX), 0);
	CHECK(wait(&status) > 0);
	FAILS(flock(must_open(path, O_RDONLY), LOCK_SH | LOCK_NB), EWOULDBLOCK);
	EQUAL(flock(second, LOCK_UN), 0);
	EQUAL(flock(must_open(path, O_RDONLY), LOCK_EX | LOCK_NB), 0);
}

SCENARIO(like_linux_one_open_is_exclusive)
{
	int fd = must_open(path, O_RDWR | O_EXCL);

	FAILS(open(path, O_RDONLY | O_EXCL), EBUSY);
	EQUAL(flock(must_open(path, O_RDONLY), LOCK_EX | LOCK_NB), 0);
	close(fd);
	must_open(path, O_RDWR | O_EXCL);
}

SCENARIO(like_linux_proc_names_the_node)
{
	char link[40], text[40] = "";
	int fd = must_open(path, O_RDONLY);

	sprintf(link, "/proc/self/fd/%d", fd);
	EQUAL(readlink(link, text, sizeof(text)), strlen(path));
	CHECK(!strcmp(text, path) && !strcmp(realpath(link, NULL), path));
	EQUAL(write(must_open(link, O_WRONLY), "x", 1), 1);
	CHECK(read(fd, text, 1) == 1 && text[0] == 'x');
	FAILS(mknod(path, S_IFREG | 0600, 0), EEXIST);
	FAILS(symlink("other", path), EEXIST);
	FAILS(mkdir(path, 0700), EEXIST);
}

static int is_drive(const struct dirent *entry)
{
	return !strncmp(entry->d_name, "nvme0", 5);
}

SCENARIO(like_linux_directories_list_the_drive)
{
	DIR *stream = opendir("/sys/class/nvme");
	struct dirent **entries, *entry;
	char name[256];
	glob_t found;
	long place;

	EQUAL(scandir("/dev", &entries, is_drive, alphasort), 2);
	CHECK(entries[0]->d_type == DT_CHR && entries[1]->d_type == DT_BLK);
	CHECK(!strcmp(entries[1]->d_name, "nvme0n1"));
	EQUAL(glob("/sys/block/nvme*/device/ng*/dev", 0, NULL, &found), 0);
	CHECK(!strcmp(found.gl_pathv[0], "/sys/block/nvme0n1/device/ng0n1/dev"));

	CHECK(readdir(stream) && readdir(stream));
	place = telldir(stream);
	CHECK((entry = readdir(stream)) && strcpy(name, entry->d_name) && !readdir(stream));
	seekdir(stream, place);
	CHECK(!strcmp(readdir(stream)->d_name, name));
	EQUAL(faccessat(dirfd(stream), "nvme0/nvme0n1/../../../../../../class", R_OK, 0), 0);
	EQUAL(faccessat(dirfd(stream), "../mem/null/dev", R_OK, 0), 0);
	FAILS(openat(dirfd(stream), "nvme0/model/x", O_RDONLY), ENOTDIR);
	FAILS(openat(dirfd(stream), "nvme0/model", O_WRONLY), EACCES);
	EQUAL(closedir(stream), 0);
}

SCENARIO(what_is_not_served_fails)
{
	int fd = must_open(path, O_RDWR), ends[2];
	struct flock lock = { .l_type = F_WRLCK };
	char link[40];

	sprintf(link, "/dev/fd/%d", fd);
	EQUAL(pipe(ends), 0);
	FAILS(fchown(fd, getuid(), -1), EPERM);
	FAILS(fchownat(fd, "", getuid(), -1, AT_EMPTY_PATH), EPERM);
	FAILS(fchmod(fd, 0600), EPERM);
	FAILS(chmod(link, 0600), EPERM);
	FAILS(futimens(fd, NULL), EPERM);
	FAILS(utimensat(AT_FDCWD, link, NULL, 0), EPERM);
	FAILS(fsetxattr(fd, "user.a", "b", 1, 0), EPERM);
	FAILS(unlink(path), EPERM);
	FAILS(rename(path, "/dev/other"), EPERM);
	FAILS(linkat(AT_FDCWD, path, AT_FDCWD, "other", 0), EPERM);
	FAILS(fcntl(fd, F_SETLK, &lock), ENOLCK);
	FAILS(fcntl(fd, F_OFD_GETLK, &lock), ENOLCK);
	FAILS(lockf(fd, F_TEST, 0), ENOLCK);
	FAILS(fcntl(fd, F_SETLEASE, F_RDLCK), EINVAL);
	FAILS(sendfile(ends[1], fd, NULL, 1), EINVAL);
	FAILS(splice(fd, NULL, ends[1], NULL, 1, 0), EINVAL);
	FAILS(copy_file_range(fd, NULL, must_open(path, O_WRONLY), NULL, 1, 0), EINVAL);
	FAILS((long)mmap(NULL, BLOCK, PROT_READ, MAP_PRIVATE, fd, 0), EACCES);
	EQUAL(write(fd, "x", 1), 1);
}

SCENARIO(like_linux_a_path_may_be_unreadable)
{
	char *page = mmap(NULL, 2 * BLOCK, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), text[9];
	char *paths[] = { page + BLOCK, memset(page + BLOCK - 9, 'a', 9) };
	struct stat found;

	EQUAL(mprotect(page + BLOCK, BLOCK, PROT_NONE), 0);
	for (int i = 0; i < 2; i++) {
		FAILS(open(paths[i], O_RDONLY), EFAULT);
		FAILS(stat(paths[i], &found), EFAULT);
		FAILS(truncate(paths[i], 0), EFAULT);
		FAILS(chmod(paths[i], 0), EFAULT);
		FAILS(rename("missing", paths[i]), EFAULT);
		FAILS(readlink(paths[i], text, sizeof(text)), EFAULT);
		FAILS(chdir(paths[i]), EFAULT);
	}
}
