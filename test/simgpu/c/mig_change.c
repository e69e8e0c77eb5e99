// The calls that change MIG. Each takes the capability mig/config, as the driver's do.
#include <sys/stat.h>

static int is_in_use(struct device *d) { return d->uuid[0] && strstr(in_use, d->uuid); }

// A GPU is busy while a process has it open, or one of its MIG devices.
static int is_busy(struct device *gpu)
{
	for (int id = 0; id < INSTANCE_IDS; id++)
		if (gpu->instance[id] && is_in_use(gpu->instance[id]))
			return 1;
	return is_in_use(gpu);
}

static int count_instances(struct device *gpu, struct profile *only)
{
	int n = 0;
	for (int id = 0; id < INSTANCE_IDS; id++)
		n += gpu->instance[id] && (!only || gpu->instance[id]->profile == only);
	return n;
}

// show_capability adds or removes the folder in proc of a GPU instance, or of its compute instance.
static void show_capability(struct device *instance, int of_compute, int present)
{
	char dir[128], access[160];
	int n = sprintf(dir, "/proc/driver/nvidia/capabilities/gpu%d", instance->parent->minor);
	mkdir(dir, 0755);
	n += sprintf(dir + n, "/mig");
	mkdir(dir, 0755);
	sprintf(dir + n, of_compute ? "/gi%d/ci0" : "/gi%d", instance->gi);
	sprintf(access, "%s/access", dir);
	if (!present) {
		unlink(access);
		rmdir(dir);
		return;
	}
	mkdir(dir, 0755);
	FILE *file = fopen(access, "w");
	if (file) {
		fprintf(file, "DeviceFileMinor: %d\nDeviceFileMode: 292\nDeviceFileModify: 1\n", cap_minor(instance) + of_compute);
		fclose(file);
	}
}

static nvmlReturn_t save_instances(struct device *gpu, const char *what, const char *detail)
{
	char text[2048];
	int n = sprintf(text, "mode %d %d\n", gpu->mode, gpu->pending_mode);
	for (int id = 0; id < INSTANCE_IDS; id++) {
		struct device *d = gpu->instance[id];
		if (d)
			n += sprintf(text + n, "instance %s %s %d %d %d\n", d->uuid, d->profile->name, id, d->start, d->compute_slices);
	}
	list_mig_devices(gpu);
	return save_state(gpu, "mig", text) ? changed(gpu, what, detail) : NVML_ERROR_NO_PERMISSION;
}

nvmlReturn_t nvmlDeviceSetMigMode(nvmlDevice_t d, unsigned mode, nvmlReturn_t *activation)
{
	struct device *gpu = DEV(d);
	if (!gpu->profile_count)
		return NVML_ERROR_NOT_SUPPORTED;
	if (!may_open(CAP_NODE, CONFIG_CAP))
		return NVML_ERROR_NO_PERMISSION;
	int needs_reset = gpu->architecture == NVML_DEVICE_ARCH_AMPERE;
	if (mode != gpu->mode && (count_instances(gpu, NULL) > 0 || (is_busy(gpu) && !needs_reset)))
		return *activation = NVML_ERROR_IN_USE;
	gpu->pending_mode = mode;
	if (!needs_reset)
		gpu->mode = mode;
	*activation = gpu->mode == mode ? NVML_SUCCESS : is_busy(gpu) ? NVML_ERROR_IN_USE : NVML_ERROR_RESET_REQUIRED;
	return save_instances(gpu, "mode", mode ? "on" : "off");
}

// As with the driver, the same profile in the same place of the same GPU has the same UUID.
static void give_uuid(struct device *instance)
{
	char text[160];
	sprintf(text, "%s %s %d", instance->parent->uuid, instance->profile->name, instance->start);
	unsigned long long hash = 0xcbf29ce484222325;
	for (char *c = text; *c; c++)
		hash = (hash ^ *c) * 0x100000001b3;
	sprintf(instance->uuid, "MIG-%08llx-%04llx-5000-8000-00000000%04llx", hash & 0xffffffff, hash >> 32 & 0xffff, hash >> 48);
}

static int slices_at(struct profile *p, int start) { return ((1 << p->size) - 1) << start; }

nvmlReturn_t nvmlDeviceCreateGpuInstanceWithPlacement(nvmlDevice_t d, unsigned profile_id, const nvmlGpuInstancePlacement_t *placement, nvmlGpuInstance_t *out)
{
	struct device *gpu = DEV(d);
	struct profile *p = profile_by_id(gpu, profile_id);
	if (!gpu->mode)
		return NVML_ERROR_NOT_SUPPORTED;
	if (!may_open(CAP_NODE, CONFIG_CAP))
		return NVML_ERROR_NO_PERMISSION;
	if (!p || placement->size != p->size || placement->start > 7 || !(p->starts >> placement->start & 1))
		return NVML_ERROR_INVALID_ARGUMENT;
	if (p->id == gpu->refused_profile || count_instances(gpu, p) == p->most)
		return NVML_ERROR_INSUFFICIENT_RESOURCES;
	for (int id = 0; id < INSTANCE_IDS; id++)
		if (gpu->instance[id] && slices_at(gpu->instance[id]->profile, gpu->instance[id]->start) & slices_at(p, placement->start))
			return NVML_ERROR_INSUFFICIENT_RESOURCES;
	int id = 1;
	while (gpu->instance[id])
		id++;
	DEV(*out) = add_instance(gpu, p, id, placement->start);
	give_uuid(DEV(*out));
	show_capability(DEV(*out), 0, 1);
	return save_instances(gpu, "create", p->name);
}

nvmlReturn_t nvmlGpuInstanceDestroy(nvmlGpuInstance_t gi)
{
	struct device *d = DEV(gi);
	if (!may_open(CAP_NODE, CONFIG_CAP))
		return NVML_ERROR_NO_PERMISSION;
	if (d->compute_slices)
		return NVML_ERROR_IN_USE;
	d->parent->instance[d->gi] = NULL;
	show_capability(d, 0, 0);
	return save_instances(d->parent, "destroy", d->profile->name);
}

nvmlReturn_t nvmlGpuInstanceCreateComputeInstance(nvmlGpuInstance_t gi, unsigned profile_id, nvmlComputeInstance_t *out)
{
	struct device *d = DEV(gi);
	if (!may_open(CAP_NODE, CONFIG_CAP))
		return NVML_ERROR_NO_PERMISSION;
	if (!compute_slices_of(d, profile_id))
		return NVML_ERROR_NOT_SUPPORTED;
	if (d->compute_slices)
		return NVML_ERROR_INSUFFICIENT_RESOURCES;
	d->compute_slices = compute_slices_of(d, profile_id);
	DEV(*out) = d;
	show_capability(d, 1, 1);
	return save_instances(d->parent, "create-compute", d->profile->name);
}

nvmlReturn_t nvmlComputeInstanceDestroy(nvmlComputeInstance_t ci)
{
	struct device *d = DEV(ci);
	if (!may_open(CAP_NODE, CONFIG_CAP))
		return NVML_ERROR_NO_PERMISSION;
	if (is_in_use(d))
		return NVML_ERROR_IN_USE;
	d->compute_slices = 0;
	show_capability(d, 1, 0);
	return save_instances(d->parent, "destroy-compute", d->profile->name);
}

// simulated_reset is for nvidia-smi. A reset puts a pending mode in force, and takes the instances and the power limit.
nvmlReturn_t simulated_reset(nvmlDevice_t d)
{
	struct device *gpu = DEV(d);
	nvmlEnableState_t persistent;
	nvmlDeviceGetPersistenceMode(d, &persistent);
	if (gpu->cannot_reset)
		return NVML_ERROR_NOT_SUPPORTED;
	if (persistent || is_busy(gpu))
		return NVML_ERROR_IN_USE;
	for (int id = 0; id < INSTANCE_IDS; id++) {
		if (gpu->instance[id]) {
			show_capability(gpu->instance[id], 1, 0);
			show_capability(gpu->instance[id], 0, 0);
			gpu->instance[id] = NULL;
		}
	}
	gpu->mode = gpu->pending_mode;
	save_state(gpu, "limit", "");
	return save_instances(gpu, "reset", "");
}
