// Reports from inside a container. Each argument is a question; see Ask in container.go.
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <link.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <unistd.h>

static void leave(int signal) { _exit(0); }

static const char *error(void)
{
	return errno == ENXIO ? "ENXIO" : errno == EPERM ? "EPERM" : errno == ENOENT ? "ENOENT" : strerror(errno);
}

static const char *try_open(const char *path) { return open(path, O_RDWR) >= 0 ? "ok" : error(); }

static const char *real(const char *path)
{
	const char *resolved = realpath(path, NULL);
	return resolved ? resolved : error();
}

static const char *load(const char *name)
{
#ifdef STATIC
	return "no loader";
#else
	struct link_map *map;
	void *library = dlopen(name, RTLD_LAZY);
	return library && dlinfo(library, RTLD_DI_LINKMAP, &map) == 0 ? real(map->l_name) : "not loaded";
#endif
}

static void run(char *line)
{
	char *argv[32] = {strtok(line, " ")};
	for (int i = 1; i < 31 && (argv[i] = strtok(NULL, " ")); i++) {}
	int status;
	if (fork() == 0) {
		dup2(1, 2);
		execvp(argv[0], argv);
		puts(error());
		_exit(127);
	}
	wait(&status);
	if (status)
		printf("exit %d\n", WEXITSTATUS(status));
}

static int list(const char *path, const struct stat *own, int type, struct FTW *at)
{
	struct stat file;
	struct statvfs mount;
	if (strncmp(path, "/usr/lib/nri-gpu/", 17) == 0)
		return 0;
	if (stat(path, &file) != 0 || statvfs(path, &mount) != 0)
		printf("%s dangling\n", path);
	else if (S_ISDIR(file.st_mode))
		printf("%s folder%s\n", path, mount.f_flag & ST_RDONLY ? ", read-only" : "");
	else if (S_ISCHR(file.st_mode))
		printf("%s device %d:%d\n", path, major(file.st_rdev), minor(file.st_rdev));
	else
		printf("%s %s\n", path, basename(real(path)));
	return 0;
}

static void list_all(void)
{
	for (char **variable = environ; *variable; variable++)
		printf("$%.*s %s\n", (int)strcspn(*variable, "="), *variable, strchr(*variable, '=') + 1);
	DIR *root = opendir("/");
	for (struct dirent *entry; (entry = readdir(root));) {
		char path[300];
		sprintf(path, "/%s", entry->d_name);
		if (strcmp(path, "/.") && strcmp(path, "/..") && strcmp(path, "/proc") && strcmp(path, "/sys"))
			nftw(path, list, 16, FTW_PHYS);
	}
}

int main(int argc, char **argv)
{
	setvbuf(stdout, NULL, _IONBF, 0);
	signal(SIGTERM, leave);
	int stay = 0, major, minor;
	for (int i = 1; i < argc; i++) {
		char *question = argv[i], *arg = strchr(question, ':') + 1, buffer[4096];
		if (!getenv("NESTED"))
			printf("@@ %s\n", question);
		if (strncmp(question, "open:", 5) == 0) {
			puts(try_open(arg));
		} else if (sscanf(question, "mknod:%d:%d", &major, &minor) == 2) {
			unlink("/dev/witness");
			puts(mknod("/dev/witness", S_IFCHR | 0600, makedev(major, minor)) ? "no mknod" : try_open("/dev/witness"));
		} else if (strncmp(question, "load:", 5) == 0) {
			puts(load(arg));
		} else if (strncmp(question, "real:", 5) == 0) {
			puts(real(arg));
		} else if (strncmp(question, "env:", 4) == 0) {
			puts(getenv(arg) ? getenv(arg) : "unset");
		} else if (strncmp(question, "read:", 5) == 0) {
			int fd = open(arg, O_RDONLY);
			for (ssize_t n; (n = read(fd, buffer, sizeof buffer)) > 0;)
				fwrite(buffer, 1, n, stdout);
			puts(fd < 0 ? "unreadable" : "");
		} else if (strncmp(question, "run:", 4) == 0) {
			setenv("NESTED", "", 1);
			run(arg);
			unsetenv("NESTED");
		} else if (strcmp(question, "all") == 0) {
			list_all();
		} else if (strcmp(question, "clearenv") == 0) {
			clearenv();
		}
		stay |= strcmp(question, "stay") == 0;
	}
	if (!getenv("NESTED"))
		puts("@@ end");
	while (stay)
		pause();
	return 0;
}
