// A simulated nvidia-smi. It knows `--gpu-reset -i ADDRESS`. For other arguments it prints what `nvidia-smi -L` does.
// A test's script for the first argument comes before both.
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static void *nvml;
#define CALL(name, ...) ((int (*)())dlsym(nvml, name))(__VA_ARGS__)

// See SMIScripts in driver.go.
static int follow_script(int argc, char **argv)
{
	FILE *file = fopen("/dev/simulated-smi/calls", "a");
	if (!file || argc < 2)
		return -1;
	for (int i = 1; i < argc; i++)
		fprintf(file, "[%s]", argv[i]);
	fprintf(file, "\n");
	fclose(file);

	char path[256];
	snprintf(path, sizeof path, "/dev/simulated-smi/%s.hold", argv[1]);
	while (access(path, F_OK) == 0)
		usleep(10000);
	snprintf(path, sizeof path, "/dev/simulated-smi/%s", argv[1]);
	int code;
	if (!(file = fopen(path, "r")) || fscanf(file, "%d\n", &code) != 1)
		return -1;
	for (int c; (c = fgetc(file)) != EOF;)
		fputc(c, code ? stderr : stdout);
	return code;
}

static const char *error_text(int code) { return ((const char *(*)(int))dlsym(nvml, "nvmlErrorString"))(code); }

static int reset(const char *address)
{
	void *gpu;
	int code = CALL("nvmlDeviceGetHandleByPciBusId_v2", address, &gpu);
	if (code == 0)
		code = CALL("simulated_reset", gpu);
	if (code) {
		printf("The following GPUs could not be reset:\n  GPU 0000%s: %s\n", address, error_text(code));
		return code == 3 ? 3 : 255;
	}
	printf("GPU 0000%s was successfully reset.\nAll done.\n", address);
	return 0;
}

int main(int argc, char **argv)
{
	if (!(nvml = dlopen("libnvidia-ml.so.1", RTLD_LAZY))) {
		printf("nvidia-smi " VERSION ": %s\n", dlerror());
		return 12;
	}
	int code = CALL("nvmlInit_v2");
	if (code) {
		printf("Failed to initialize NVML: %s\n", error_text(code));
		return 9;
	}
	if ((code = follow_script(argc, argv)) >= 0)
		return code;
	if (argc == 4 && strcmp(argv[1], "--gpu-reset") == 0)
		return reset(argv[3]);
	unsigned count;
	char name[96], uuid[96];
	void *gpu, *mig;
	CALL("nvmlDeviceGetCount_v2", &count);
	for (unsigned i = 0; i < count; i++) {
		if (CALL("nvmlDeviceGetHandleByIndex_v2", i, &gpu))
			continue;
		CALL("nvmlDeviceGetName", gpu, name, 96);
		CALL("nvmlDeviceGetUUID", gpu, uuid, 96);
		printf("GPU %u: %s (UUID: %s)\n", i, name, uuid);
		for (unsigned j = 0; j < 7; j++) {
			if (CALL("nvmlDeviceGetMigDeviceHandleByIndex", gpu, j, &mig))
				continue;
			CALL("nvmlDeviceGetName", mig, name, 96);
			CALL("nvmlDeviceGetUUID", mig, uuid, 96);
			printf("  MIG %-11s Device  %u: (UUID: %s)\n", strrchr(name, ' ') + 1, j, uuid);
		}
	}
	return count ? 0 : 6;
}
