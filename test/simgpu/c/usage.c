// What NVML says of a GPU's use. Unlike the rest, it follows changes while NVML is open. See usage.go for the file.
#include <stdint.h>
#include <sys/stat.h>
#include <time.h>

#define USE_FILE "/dev/simulated-use/use"
#define OPENED_FILE "/dev/simulated-use/opened"
#define HOLD_FILE "/dev/simulated-use/hold"

struct use {
	char uuid[96];
	int percent, encoder, watts, celsius, slowed, few_sensors, nvlink_kib;
};

struct process {
	char uuid[96];
	int pid, mib, percent, graphics;
};

static struct use uses[128];
static struct process processes[256];
static int use_count, process_count;
// A newer driver lists only the processes that the caller can see. All are in this PID namespace, or below it.
static unsigned long pid_namespace;

static void note_opened(void)
{
	FILE *file = fopen(OPENED_FILE, "a");
	if (!file)
		return;
	for (int i = 0; i < count; i++)
		fprintf(file, "%s ", gpus[i]->uuid);
	fprintf(file, "\n");
	fclose(file);
}

static void load_use(void)
{
	static struct stat loaded;
	struct stat now = {0};
	if (stat(USE_FILE, &now) != 0 || (now.st_ino == loaded.st_ino && now.st_mtim.tv_nsec == loaded.st_mtim.tv_nsec))
		return;
	FILE *file = fopen(USE_FILE, "r");
	if (!file)
		return;
	if (!loaded.st_ino)
		note_opened();
	loaded = now;
	char line[256];
	for (use_count = process_count = pid_namespace = 0; fgets(line, sizeof line, file);) {
		struct use *u = &uses[use_count];
		struct process *p = &processes[process_count];
		sscanf(line, "pid-namespace %lu", &pid_namespace);
		use_count += sscanf(line, "device %95s %d %d %d %d %d %d %d", u->uuid, &u->percent, &u->encoder, &u->watts, &u->celsius, &u->slowed, &u->few_sensors, &u->nvlink_kib) == 8;
		process_count += sscanf(line, "process %95s %d %d %d %d", p->uuid, &p->pid, &p->mib, &p->percent, &p->graphics) == 5;
	}
	fclose(file);
}

static struct use *use_of(struct device *d)
{
	static struct use at_rest = {.watts = 70, .celsius = 31};
	for (int i = 0; i < use_count; i++)
		if (strcmp(uses[i].uuid, d->uuid) == 0)
			return &uses[i];
	return &at_rest;
}

#define USE(handle) use_of(DEV(handle))
#define ONLY_IF(condition) if (!(condition)) return NVML_ERROR_NOT_SUPPORTED
#define IS_CARD(handle) (!DEV(handle)->parent)
#define IS_WHOLE(handle) (IS_CARD(handle) && !DEV(handle)->mode)
#define HAS_ALL_SENSORS(handle) (IS_CARD(handle) && !USE(handle)->few_sensors)

static int runs_on(struct process *p, struct device *d)
{
	for (int i = 0; i < d->migs; i++)
		if (d->mig[i] && runs_on(p, d->mig[i]))
			return 1;
	return strcmp(p->uuid, d->uuid) == 0;
}

static int sees_processes(void)
{
	struct stat own;
	return !pid_namespace || (stat("/proc/self/ns/pid", &own) == 0 && own.st_ino == pid_namespace);
}

// A reading of a device starts with this call, so the others need not look at the files.
nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t d, nvmlMemory_v2_t *out)
{
	while (access(HOLD_FILE, F_OK) == 0)
		usleep(50000);
	load_use();
	out->total = total_memory(DEV(d));
	out->reserved = IS_CARD(d) ? 512 << 20 : 0;
	out->used = 0;
	for (int i = 0; i < process_count; i++)
		if (runs_on(&processes[i], DEV(d)))
			out->used += (unsigned long long)processes[i].mib << 20;
	out->free = out->total - out->reserved - out->used;
	OK;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t d, nvmlUtilization_t *out) { ONLY_IF(IS_WHOLE(d)); *out = (nvmlUtilization_t){USE(d)->percent, USE(d)->percent / 2}; OK; }
nvmlReturn_t nvmlDeviceGetEncoderUtilization(nvmlDevice_t d, unsigned *out, unsigned *period) { ONLY_IF(IS_WHOLE(d)); *out = USE(d)->encoder; OK; }
nvmlReturn_t nvmlDeviceGetDecoderUtilization(nvmlDevice_t d, unsigned *out, unsigned *period) { ONLY_IF(IS_WHOLE(d)); *out = 0; OK; }
nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t d, nvmlClockType_t type, unsigned *out) { ONLY_IF(IS_CARD(d)); *out = type == NVML_CLOCK_MEM ? 2619 : 1980; OK; }
nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t d, nvmlTemperatureSensors_t sensor, unsigned *out) { ONLY_IF(IS_CARD(d)); *out = USE(d)->celsius; OK; }
nvmlReturn_t nvmlDeviceGetPcieReplayCounter(nvmlDevice_t d, unsigned *out) { ONLY_IF(IS_CARD(d)); *out = 3; OK; }
nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t d, unsigned *out) { ONLY_IF(HAS_ALL_SENSORS(d)); *out = USE(d)->watts * 1000; OK; }
nvmlReturn_t nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t d, unsigned long long *out) { ONLY_IF(HAS_ALL_SENSORS(d)); *out = 123456789; OK; }

nvmlReturn_t nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t d, unsigned long long *out)
{
	ONLY_IF(IS_CARD(d));
	*out = USE(d)->slowed ? nvmlClocksEventReasonSwThermalSlowdown : nvmlClocksEventReasonSwPowerCap;
	OK;
}

nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t d, unsigned *correctable, unsigned *uncorrectable, unsigned *pending, unsigned *failed)
{
	ONLY_IF(HAS_ALL_SENSORS(d));
	*correctable = 2;
	*uncorrectable = 1;
	*pending = *failed = 0;
	OK;
}

nvmlReturn_t nvmlDeviceGetGridLicensableFeatures_v4(nvmlDevice_t d, nvmlGridLicensableFeatures_t *out)
{
	memset(out, 0, sizeof *out);
	out->isGridLicenseSupported = out->licensableFeaturesCount = out->gridLicensableFeatures[0].featureState = GPU(d)->brand == NVML_BRAND_NVIDIA_VCS;
	OK;
}

static double seconds(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec + now.tv_nsec / 1e9;
}

// usage_field answers for nvmlDeviceGetFieldValues. A card with no sensor in its memory says 0, as real ones do.
void usage_field(struct device *d, nvmlFieldValue_t *field)
{
	struct use *u = use_of(d);
	int counts_traffic = field->fieldId == NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX || field->fieldId == NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX;
	if (field->fieldId == NVML_FI_DEV_MEMORY_TEMP) {
		field->valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
		field->value.uiVal = u->few_sensors ? 0 : u->celsius + 5;
		field->nvmlReturn = NVML_SUCCESS;
	} else if (counts_traffic && u->nvlink_kib && field->scopeId == UINT32_MAX) {
		field->valueType = NVML_VALUE_TYPE_UNSIGNED_LONG_LONG;
		field->value.ullVal = seconds() * u->nvlink_kib;
		field->nvmlReturn = NVML_SUCCESS;
	}
}

// Processes.

static nvmlReturn_t list_processes(struct device *d, int graphics, unsigned *room, nvmlProcessInfo_t *out)
{
	unsigned n = 0;
	for (int i = 0; i < process_count; i++) {
		struct process *p = &processes[i];
		if (!runs_on(p, d) || (graphics && !p->graphics) || !sees_processes())
			continue;
		if (n < *room)
			out[n] = (nvmlProcessInfo_t){.pid = p->pid, .usedGpuMemory = (unsigned long long)p->mib << 20};
		n++;
	}
	int fits = n <= *room;
	*room = n;
	return fits ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t d, unsigned *room, nvmlProcessInfo_t *out) { return list_processes(DEV(d), 0, room, out); }
nvmlReturn_t nvmlDeviceGetGraphicsRunningProcesses_v3(nvmlDevice_t d, unsigned *room, nvmlProcessInfo_t *out) { ONLY_IF(IS_WHOLE(d)); return list_processes(DEV(d), 1, room, out); }

nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t d, nvmlProcessUtilizationSample_t *out, unsigned *room, unsigned long long since)
{
	ONLY_IF(IS_WHOLE(d));
	unsigned n = 0;
	for (int i = 0; i < process_count; i++) {
		struct process *p = &processes[i];
		if (!runs_on(p, DEV(d)) || !p->percent)
			continue;
		if (out && n < *room)
			out[n] = (nvmlProcessUtilizationSample_t){.pid = p->pid, .timeStamp = since + 1, .smUtil = p->percent};
		n++;
	}
	int fits = out && n <= *room;
	*room = n;
	return n == 0 ? NVML_ERROR_NOT_FOUND : fits ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE;
}

// The performance counters. A sample is the device's use in percent.

nvmlReturn_t nvmlGpmQueryDeviceSupport(nvmlDevice_t d, nvmlGpmSupport_t *out)
{
	out->isSupportedDevice = HAS_ALL_SENSORS(d) && DEV(d)->architecture >= NVML_DEVICE_ARCH_HOPPER;
	OK;
}

#define PERCENT(sample) (**(int **)&(sample))

nvmlReturn_t nvmlGpmSampleAlloc(nvmlGpmSample_t *out) { *(int **)out = malloc(sizeof(int)); OK; }
nvmlReturn_t nvmlGpmSampleFree(nvmlGpmSample_t sample) { free(*(int **)&sample); OK; }
nvmlReturn_t nvmlGpmSampleGet(nvmlDevice_t d, nvmlGpmSample_t sample) { PERCENT(sample) = USE(d)->percent; OK; }

nvmlReturn_t nvmlGpmMigSampleGet(nvmlDevice_t d, unsigned id, nvmlGpmSample_t sample)
{
	if (id >= INSTANCE_IDS || !DEV(d)->instance[id])
		return NVML_ERROR_INVALID_ARGUMENT;
	PERCENT(sample) = use_of(DEV(d)->instance[id])->percent;
	OK;
}

nvmlReturn_t nvmlGpmMetricsGet(nvmlGpmMetricsGet_t *query)
{
	for (int i = 0; i < query->numMetrics; i++) {
		nvmlGpmMetric_t *metric = &query->metrics[i];
		metric->nvmlReturn = NVML_SUCCESS;
		metric->value = metric->metricId == NVML_GPM_METRIC_GRAPHICS_UTIL ? PERCENT(query->sample2) : PERCENT(query->sample2) / 2.0;
	}
	OK;
}
