// What NVML says of MIG. A GPU instance has at most one compute instance here, and one handle serves for both.

#define CAP_NODE "/dev/nvidia-caps/nvidia-cap%d"
#define CONFIG_CAP 1
#define MONITOR_CAP 2
#define INSTANCE_IDS 15

// The minor of the compute instance's capability is one more.
static int cap_minor(struct device *instance) { return 3 + 135 * instance->parent->minor + 9 * instance->gi; }

static void list_mig_devices(struct device *gpu)
{
	memset(gpu->mig, 0, sizeof gpu->mig);
	gpu->migs = 0;
	for (int id = 0; id < INSTANCE_IDS; id++) {
		struct device *d = gpu->instance[id];
		if (!d)
			continue;
		int may_see = may_open(CAP_NODE, MONITOR_CAP) || (may_open(CAP_NODE, cap_minor(d)) && may_open(CAP_NODE, cap_minor(d) + 1));
		d->hidden = !may_see || !d->compute_slices;
		if (d->compute_slices) {
			d->index = gpu->migs++;
			gpu->mig[d->index] = may_see ? d : NULL;
		}
	}
}

static struct device *add_instance(struct device *gpu, struct profile *profile, int id, int start)
{
	pool[used] = (struct device){.parent = gpu, .profile = profile, .gi = id, .start = start};
	return gpu->instance[id] = &pool[used++];
}

static void load_instances(struct device *gpu)
{
	FILE *file = open_state(gpu, "mig", "r");
	if (!file)
		return;
	char uuid[96], name[24];
	int id, start, compute_slices;
	fscanf(file, "mode %d %d\n", &gpu->mode, &gpu->pending_mode);
	while (fscanf(file, "instance %95s %23s %d %d %d\n", uuid, name, &id, &start, &compute_slices) == 5) {
		for (int i = 0; i < gpu->profile_count; i++) {
			if (strcmp(gpu->profiles[i].name, name) == 0) {
				struct device *d = add_instance(gpu, &gpu->profiles[i], id, start);
				strcpy(d->uuid, uuid);
				d->compute_slices = compute_slices;
			}
		}
	}
	fclose(file);
	list_mig_devices(gpu);
}

static struct profile *profile_by_id(struct device *gpu, unsigned id)
{
	for (int i = 0; i < gpu->profile_count; i++)
		if (gpu->profiles[i].id == id)
			return &gpu->profiles[i];
	return NULL;
}

static int lists_profiles(struct device *gpu) { return gpu->mode || !gpu->hides_profiles; }

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t d, unsigned *now, unsigned *pending)
{
	if (!DEV(d)->profile_count)
		return NVML_ERROR_NOT_SUPPORTED;
	*now = DEV(d)->mode;
	*pending = DEV(d)->pending_mode;
	OK;
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t d, unsigned *out) { *out = DEV(d)->profile_count ? 7 : 0; OK; }
nvmlReturn_t nvmlDeviceIsMigDeviceHandle(nvmlDevice_t d, unsigned *out) { *out = DEV(d)->parent != NULL; OK; }
nvmlReturn_t nvmlDeviceGetDeviceHandleFromMigDeviceHandle(nvmlDevice_t d, nvmlDevice_t *out) { DEV(*out) = DEV(d)->parent; OK; }
nvmlReturn_t nvmlDeviceGetGpuInstanceId(nvmlDevice_t d, unsigned *out) { *out = DEV(d)->gi; OK; }
nvmlReturn_t nvmlDeviceGetComputeInstanceId(nvmlDevice_t d, unsigned *out) { *out = 0; OK; }

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t d, unsigned i, nvmlDevice_t *out)
{
	return (DEV(*out) = DEV(d)->mig[i]) ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetAttributes_v2(nvmlDevice_t d, nvmlDeviceAttributes_t *out)
{
	struct profile *p = DEV(d)->profile;
	if (!p)
		return NVML_ERROR_NOT_SUPPORTED;
	*out = (nvmlDeviceAttributes_t){
		.gpuInstanceSliceCount = p->slices, .computeInstanceSliceCount = DEV(d)->compute_slices, .memorySizeMB = p->memory,
		.multiprocessorCount = p->multiprocessors * DEV(d)->compute_slices / p->slices,
		.sharedCopyEngineCount = p->copy_engines, .sharedDecoderCount = p->decoders, .sharedJpegCount = p->jpegs, .sharedOfaCount = p->ofas,
	};
	OK;
}

// GPU instances.

nvmlReturn_t nvmlDeviceGetGpuInstanceProfileInfo(nvmlDevice_t d, unsigned index, nvmlGpuInstanceProfileInfo_t *out)
{
	for (int i = 0; i < DEV(d)->profile_count && lists_profiles(DEV(d)); i++) {
		struct profile *p = &DEV(d)->profiles[i];
		if (p->index != index)
			continue;
		*out = (nvmlGpuInstanceProfileInfo_t){
			.id = p->id, .sliceCount = p->slices, .instanceCount = p->most, .memorySizeMB = p->memory, .multiprocessorCount = p->multiprocessors,
			.copyEngineCount = p->copy_engines, .decoderCount = p->decoders, .jpegCount = p->jpegs, .ofaCount = p->ofas,
		};
		OK;
	}
	return NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetGpuInstancePossiblePlacements_v2(nvmlDevice_t d, unsigned id, nvmlGpuInstancePlacement_t *out, unsigned *n)
{
	struct profile *p = profile_by_id(DEV(d), id);
	if (!p || !lists_profiles(DEV(d)))
		return NVML_ERROR_NOT_SUPPORTED;
	*n = 0;
	for (int start = 0; start < 8; start++) {
		if (!(p->starts >> start & 1))
			continue;
		if (out)
			out[*n] = (nvmlGpuInstancePlacement_t){.start = start, .size = p->size};
		++*n;
	}
	OK;
}

nvmlReturn_t nvmlDeviceGetGpuInstances(nvmlDevice_t d, unsigned profile_id, nvmlGpuInstance_t *out, unsigned *n)
{
	if (!DEV(d)->mode)
		return NVML_ERROR_NOT_SUPPORTED;
	*n = 0;
	for (int id = 0; id < INSTANCE_IDS; id++)
		if (DEV(d)->instance[id] && DEV(d)->instance[id]->profile->id == profile_id)
			DEV(out[(*n)++]) = DEV(d)->instance[id];
	OK;
}

nvmlReturn_t nvmlDeviceGetGpuInstanceById(nvmlDevice_t d, unsigned id, nvmlGpuInstance_t *out)
{
	return id < INSTANCE_IDS && (DEV(*out) = DEV(d)->instance[id]) ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlGpuInstanceGetInfo(nvmlGpuInstance_t gi, nvmlGpuInstanceInfo_t *out)
{
	*out = (nvmlGpuInstanceInfo_t){.id = DEV(gi)->gi, .profileId = DEV(gi)->profile->id, .placement = {DEV(gi)->start, DEV(gi)->profile->size}};
	DEV(out->device) = DEV(gi)->parent;
	OK;
}

// Compute instances. A profile's ID is its index, and this gives its slices.
static const int compute_profiles[] = {1, 2, 3, 4, 7};

static int compute_slices_of(struct device *instance, unsigned id)
{
	return id < 5 && compute_profiles[id] <= instance->profile->slices ? compute_profiles[id] : 0;
}

nvmlReturn_t nvmlGpuInstanceGetComputeInstanceProfileInfo(nvmlGpuInstance_t gi, unsigned index, unsigned engine, nvmlComputeInstanceProfileInfo_t *out)
{
	struct profile *p = DEV(gi)->profile;
	int slices = compute_slices_of(DEV(gi), index);
	if (!slices)
		return NVML_ERROR_NOT_SUPPORTED;
	*out = (nvmlComputeInstanceProfileInfo_t){
		.id = index, .sliceCount = slices, .instanceCount = p->slices / slices, .multiprocessorCount = p->multiprocessors * slices / p->slices,
	};
	OK;
}

nvmlReturn_t nvmlGpuInstanceGetComputeInstances(nvmlGpuInstance_t gi, unsigned profile_id, nvmlComputeInstance_t *out, unsigned *n)
{
	*n = DEV(gi)->compute_slices && DEV(gi)->compute_slices == compute_slices_of(DEV(gi), profile_id);
	if (*n)
		DEV(*out) = DEV(gi);
	OK;
}

nvmlReturn_t nvmlGpuInstanceGetComputeInstanceById(nvmlGpuInstance_t gi, unsigned id, nvmlComputeInstance_t *out)
{
	DEV(*out) = DEV(gi);
	return id == 0 && DEV(gi)->compute_slices ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlComputeInstanceGetInfo_v2(nvmlComputeInstance_t ci, nvmlComputeInstanceInfo_t *out)
{
	*out = (nvmlComputeInstanceInfo_t){.placement = {0, DEV(ci)->compute_slices}};
	DEV(out->device) = DEV(ci)->parent;
	DEV(out->gpuInstance) = DEV(ci);
	for (int id = 0; id < 5; id++)
		if (compute_profiles[id] == DEV(ci)->compute_slices)
			out->profileId = id;
	OK;
}
