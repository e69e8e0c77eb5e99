// A simulated nvidia-smi. Whatever its arguments, it prints what `nvidia-smi -L` does.
#include <dlfcn.h>
#include <stdio.h>

static void *nvml;
#define CALL(name, ...) ((int (*)())dlsym(nvml, name))(__VA_ARGS__)

int main(void)
{
	if (!(nvml = dlopen("libnvidia-ml.so.1", RTLD_LAZY))) {
		printf("nvidia-smi " VERSION ": %s\n", dlerror());
		return 12;
	}
	int code = CALL("nvmlInit_v2");
	if (code) {
		printf("Failed to initialize NVML: %s\n", ((const char *(*)(int))dlsym(nvml, "nvmlErrorString"))(code));
		return 9;
	}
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
			if (CALL("nvmlDeviceGetMigDeviceHandleByIndex", gpu, j, &mig) == 0 && CALL("nvmlDeviceGetUUID", mig, uuid, 96) == 0)
				printf("  MIG 1g.10gb     Device  %u: (UUID: %s)\n", j, uuid);
		}
	}
	return count ? 0 : 6;
}
