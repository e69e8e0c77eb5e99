// A simulated NVML. It reads its GPUs from /proc/driver/nvidia/simulation.
//
// Like the real one, it ignores any host root, needs /dev/nvidiactl, refuses a
// module of another version, and lists only what the process may open.
#define _GNU_SOURCE
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "nvml.h"

// A profile is a kind of GPU instance. It takes `size` slices of memory, from one of the bits of `starts`.
struct profile {
	char name[24];
	int index, id, slices, most, memory, multiprocessors, copy_engines, decoders, jpegs, ofas, size, starts;
};

// A device is a GPU, or else a GPU instance of its parent. An instance with a compute instance is a MIG device.
struct device {
	char uuid[96];
	int index;

	char name[96];
	int minor, bus, brand, fabric, lost, action, island;
	int memory, architecture, compute_major, compute_minor, clique;
	int hides_profiles, refused_profile, cannot_reset, default_watts, least_watts, most_watts;
	int mode, pending_mode, profile_count, migs;
	struct profile profiles[8];
	// instance is by ID. mig is by index, and lacks what the process may not open.
	struct device *instance[15], *mig[8];

	struct device *parent;
	struct profile *profile;
	int gi, start, compute_slices, hidden;
};

static struct device pool[512], *gpus[16];
static int used, count, users, changes_until_crash;
// The UUIDs of the devices that some other process has open.
static char in_use[4096];

// What NVML changes is kept here, in files that are named for the GPU. See state.go.
#define STATE "/proc/driver/nvidia/state/"

#define DEV(handle) (*(struct device **)&(handle))
#define GPU(handle) (DEV(handle)->parent ? DEV(handle)->parent : DEV(handle))
#define OK return NVML_SUCCESS

// No driver is behind the nodes, so one that may be opened fails with ENXIO.
static int may_open(const char *format, int minor)
{
	char path[64];
	snprintf(path, sizeof path, format, minor);
	int fd = open(path, O_RDONLY);
	return fd >= 0 ? close(fd) == 0 : errno == ENXIO;
}

static void load_instances(struct device *gpu);

// See describeGPU in machine.go for the lines.
static void load(FILE *file)
{
	struct device *gpu = NULL;
	char line[256];
	int ms;
	for (used = count = in_use[0] = 0; fgets(line, sizeof line, file);) {
		struct device *d = memset(&pool[used], 0, sizeof *d);
		struct profile p;
		sscanf(line, "crash-after %d", &changes_until_crash);
		if (sscanf(line, "hang %d", &ms) == 1) {
			usleep(ms * 1000);
		} else if (strcmp(line, "crash\n") == 0) {
			abort();
		} else if (strncmp(line, "in-use ", 7) == 0) {
			strcat(in_use, line + 7);
		} else if (sscanf(line, "gpu %95s %d %d %d %d %d %d %d", d->uuid, &d->minor, &d->bus, &d->brand, &d->fabric, &d->lost, &d->action, &d->island) == 8) {
			gpu = may_open("/dev/nvidia%d", d->minor) ? d : NULL;
			if (gpu) {
				d->index = count;
				gpus[count++] = &pool[used++];
			}
		} else if (gpu) {
			sscanf(line, "model %d %d %d %d %d %95[^\n]", &gpu->memory, &gpu->architecture, &gpu->compute_major, &gpu->compute_minor, &gpu->clique, gpu->name);
			sscanf(line, "quirks %d %d %d", &gpu->hides_profiles, &gpu->refused_profile, &gpu->cannot_reset);
			sscanf(line, "watts %d %d %d", &gpu->default_watts, &gpu->least_watts, &gpu->most_watts);
			if (sscanf(line, "profile %23s %d %d %d %d %d %d %d %d %d %d %d %d", p.name, &p.index, &p.id, &p.slices, &p.most, &p.memory,
				   &p.multiprocessors, &p.copy_engines, &p.decoders, &p.jpegs, &p.ofas, &p.size, &p.starts) == 13)
				gpu->profiles[gpu->profile_count++] = p;
		}
	}
	for (int i = 0; i < count; i++)
		load_instances(gpus[i]);
}

static FILE *open_state(struct device *gpu, const char *subject, const char *mode)
{
	char path[256];
	snprintf(path, sizeof path, STATE "%s.%s", gpu->uuid, subject);
	return fopen(path, mode);
}

// save_state replaces a file in one step, since other processes read it.
static int save_state(struct device *gpu, const char *subject, const char *text)
{
	char from[256], to[256];
	snprintf(from, sizeof from, STATE "%s.new", gpu->uuid);
	snprintf(to, sizeof to, STATE "%s.%s", gpu->uuid, subject);
	FILE *file = fopen(from, "w");
	return file && fputs(text, file) >= 0 && fclose(file) == 0 && rename(from, to) == 0;
}

// changed ends each call that has changed a GPU. It notes the change for tests, and crashes if they ask for that.
static nvmlReturn_t changed(struct device *gpu, const char *what, const char *detail)
{
	FILE *file = open_state(gpu, "changes", "a");
	if (!file)
		return NVML_ERROR_NO_PERMISSION;
	fprintf(file, "%s %s\n", what, detail);
	fclose(file);
	if (changes_until_crash > 0 && --changes_until_crash == 0)
		abort();
	OK;
}

nvmlReturn_t nvmlInit_v2(void)
{
	if (users > 0) {
		users++;
		OK;
	}
	char line[256] = "";
	FILE *file = fopen("/proc/driver/nvidia/version", "r");
	if (file && fgets(line, sizeof line, file))
		fclose(file);
	if (!file || !may_open("/dev/nvidiactl", 0))
		return NVML_ERROR_DRIVER_NOT_LOADED;
	if (!strstr(line, " " VERSION " "))
		return NVML_ERROR_LIB_RM_VERSION_MISMATCH;
	if (!(file = fopen("/proc/driver/nvidia/simulation", "r")))
		return NVML_ERROR_DRIVER_NOT_LOADED;
	load(file);
	fclose(file);
	users = 1;
	OK;
}

nvmlReturn_t nvmlInitWithFlags(unsigned flags) { return nvmlInit_v2(); }
nvmlReturn_t nvmlShutdown(void) { users -= users > 0; OK; }

const char *nvmlErrorString(nvmlReturn_t code)
{
	switch (code) {
	case NVML_SUCCESS: return "Success";
	case NVML_ERROR_NOT_SUPPORTED: return "Not Supported";
	case NVML_ERROR_INVALID_ARGUMENT: return "Invalid Argument";
	case NVML_ERROR_NO_PERMISSION: return "Insufficient Permissions";
	case NVML_ERROR_IN_USE: return "In use by another client";
	case NVML_ERROR_INSUFFICIENT_RESOURCES: return "Insufficient Resources";
	case NVML_ERROR_RESET_REQUIRED: return "GPU requires reset";
	case NVML_ERROR_NOT_FOUND: return "Not Found";
	case NVML_ERROR_DRIVER_NOT_LOADED: return "Driver Not Loaded";
	case NVML_ERROR_GPU_IS_LOST: return "GPU is lost";
	case NVML_ERROR_LIB_RM_VERSION_MISMATCH: return "Driver/library version mismatch";
	default: return "Unknown Error";
	}
}

nvmlReturn_t nvmlSystemGetDriverVersion(char *out, unsigned n) { snprintf(out, n, VERSION); OK; }
nvmlReturn_t nvmlSystemGetCudaDriverVersion(int *out) { *out = 12080; OK; }
nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *out) { *out = count; OK; }

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned i, nvmlDevice_t *out)
{
	if (i >= count)
		return NVML_ERROR_INVALID_ARGUMENT;
	DEV(*out) = gpus[i];
	return gpus[i]->lost ? NVML_ERROR_GPU_IS_LOST : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *out)
{
	for (int i = 0; i < used; i++) {
		if (!pool[i].hidden && strcmp(pool[i].uuid, uuid) == 0) {
			DEV(*out) = &pool[i];
			return pool[i].lost ? NVML_ERROR_GPU_IS_LOST : NVML_SUCCESS;
		}
	}
	return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char *address, nvmlDevice_t *out)
{
	int bus = -1;
	sscanf(address, "%*x:%x", &bus);
	for (int i = 0; i < count; i++)
		if (gpus[i]->bus == bus)
			return nvmlDeviceGetHandleByIndex_v2(i, out);
	return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t d, char *out, unsigned n) { snprintf(out, n, "%s", DEV(d)->uuid); OK; }
nvmlReturn_t nvmlDeviceGetIndex(nvmlDevice_t d, unsigned *out) { *out = DEV(d)->index; OK; }
nvmlReturn_t nvmlDeviceGetMinorNumber(nvmlDevice_t d, unsigned *out) { *out = GPU(d)->minor; OK; }
nvmlReturn_t nvmlDeviceGetBrand(nvmlDevice_t d, nvmlBrandType_t *out) { *out = GPU(d)->brand; OK; }
nvmlReturn_t nvmlDeviceGetArchitecture(nvmlDevice_t d, nvmlDeviceArchitecture_t *out) { *out = GPU(d)->architecture; OK; }
nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t d, int *major, int *minor) { *major = GPU(d)->compute_major; *minor = GPU(d)->compute_minor; OK; }
nvmlReturn_t nvmlDeviceGetTopologyCommonAncestor(nvmlDevice_t a, nvmlDevice_t b, nvmlGpuTopologyLevel_t *out) { *out = NVML_TOPOLOGY_SYSTEM; OK; }

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t d, char *out, unsigned n)
{
	if (DEV(d)->parent)
		snprintf(out, n, "%s MIG %s", GPU(d)->name, DEV(d)->profile->name);
	else
		snprintf(out, n, "%s", GPU(d)->name);
	OK;
}

// total_memory is in bytes.
static unsigned long long total_memory(struct device *d)
{
	return d->parent ? total_memory(d->parent) / 8 * d->profile->size : (unsigned long long)d->memory << 20;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t d, nvmlMemory_t *out) { out->total = out->free = total_memory(DEV(d)); OK; }

// See ClusterUUID in machine.go.
nvmlReturn_t nvmlDeviceGetGpuFabricInfo(nvmlDevice_t d, nvmlGpuFabricInfo_t *out)
{
	*out = (nvmlGpuFabricInfo_t){.state = GPU(d)->fabric, .cliqueId = GPU(d)->clique};
	if (GPU(d)->clique)
		memcpy(out->clusterUuid, "\x5e\x1f\xc1\x05\x00\x00\x40\x00\x80\x00\x00\x00\x00\x00\xab\xcd", 16);
	OK;
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t d, nvmlPciInfo_t *out)
{
	*out = (nvmlPciInfo_t){.bus = GPU(d)->bus};
	snprintf(out->busId, sizeof out->busId, "00000000:%02X:00.0", out->bus);
	OK;
}

// usage_field is in usage.c.
void usage_field(struct device *d, nvmlFieldValue_t *field);

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t d, int n, nvmlFieldValue_t *fields)
{
	for (; n > 0; n--, fields++) {
		int known = fields->fieldId == NVML_FI_DEV_GET_GPU_RECOVERY_ACTION && GPU(d)->action >= 0;
		fields->nvmlReturn = known ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
		fields->value.uiVal = GPU(d)->action;
		if (!known)
			usage_field(DEV(d), fields);
	}
	OK;
}

// Link N of a GPU leads to GPU N, if that is on its island.
nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t d, unsigned link, nvmlEnableState_t *out)
{
	*out = link < count && gpus[link] != GPU(d) && GPU(d)->island && gpus[link]->island == GPU(d)->island;
	OK;
}

nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t d, unsigned link, nvmlPciInfo_t *out)
{
	DEV(d) = gpus[link];
	return nvmlDeviceGetPciInfo_v3(d, out);
}

// The device plugin's health check waits for events, and none comes.
nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *out) { OK; }
nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t set) { OK; }
nvmlReturn_t nvmlDeviceGetSupportedEventTypes(nvmlDevice_t d, unsigned long long *out) { *out = nvmlEventTypeXidCriticalError; OK; }
nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t d, unsigned long long types, nvmlEventSet_t set) { OK; }
nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t *data, unsigned ms) { usleep(100000); return NVML_ERROR_TIMEOUT; }
