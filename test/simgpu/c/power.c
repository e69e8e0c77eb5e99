// The power limit and persistence mode. Both are read anew at each call.

static int read_number(struct device *gpu, const char *subject, int otherwise)
{
	FILE *file = open_state(gpu, subject, "r");
	if (file) {
		fscanf(file, "%d", &otherwise);
		fclose(file);
	}
	return otherwise;
}

static nvmlReturn_t set_number(struct device *gpu, const char *subject, int number)
{
	char text[16];
	snprintf(text, sizeof text, "%d", number);
	return save_state(gpu, subject, text) ? changed(gpu, subject, text) : NVML_ERROR_NO_PERMISSION;
}

static nvmlReturn_t give_milliwatts(nvmlDevice_t d, unsigned *out, int milliwatts)
{
	*out = milliwatts;
	return DEV(d)->default_watts ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetPowerManagementDefaultLimit(nvmlDevice_t d, unsigned *out) { return give_milliwatts(d, out, DEV(d)->default_watts * 1000); }
nvmlReturn_t nvmlDeviceGetPowerManagementLimit(nvmlDevice_t d, unsigned *out) { return give_milliwatts(d, out, read_number(DEV(d), "limit", DEV(d)->default_watts * 1000)); }
nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t d, unsigned *out) { return nvmlDeviceGetPowerManagementLimit(d, out); }

nvmlReturn_t nvmlDeviceGetPowerManagementLimitConstraints(nvmlDevice_t d, unsigned *least, unsigned *most)
{
	*least = DEV(d)->least_watts * 1000;
	return give_milliwatts(d, most, DEV(d)->most_watts * 1000);
}

nvmlReturn_t nvmlDeviceSetPowerManagementLimit(nvmlDevice_t d, unsigned milliwatts)
{
	if (!DEV(d)->default_watts)
		return NVML_ERROR_NOT_SUPPORTED;
	if (milliwatts < DEV(d)->least_watts * 1000 || milliwatts > DEV(d)->most_watts * 1000)
		return NVML_ERROR_INVALID_ARGUMENT;
	return set_number(DEV(d), "limit", milliwatts);
}

nvmlReturn_t nvmlDeviceGetPersistenceMode(nvmlDevice_t d, nvmlEnableState_t *out) { *out = read_number(GPU(d), "persistence", 0); OK; }
nvmlReturn_t nvmlDeviceSetPersistenceMode(nvmlDevice_t d, nvmlEnableState_t mode) { return set_number(GPU(d), "persistence", mode); }
