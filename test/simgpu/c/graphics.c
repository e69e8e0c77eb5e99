// The least of a Vulkan driver and an EGL vendor with which the real loaders list one NVIDIA GPU.
#include <stdint.h>
#include <string.h>

// As with the real driver, each instance has a GPU handle of its own.
static uintptr_t instances[64][2], made;

static int zero(void) { return 0; }
static int one(void) { return 1; }
static void *nothing(void) { return NULL; }
static void *the_instance(void) { return instances; }

static int create_instance(void *info, void *allocator, void **out) { *out = instances[made++ % 64]; return 0; }
static int no_extensions(void *layer, uint32_t *count, void *list) { return *count = 0; }
static int no_device_extensions(void *device, void *layer, uint32_t *count, void *list) { return *count = 0; }
static void properties(void *device, uint32_t *out) { memset(out, 0, 824); out[0] = 1 << 22; out[2] = 0x10de; }

static int list_gpus(void *from, uint32_t *count, void **list)
{
	*count = 1;
	if (list)
		*list = (uintptr_t *)from + 1;
	return 0;
}

void *vk_icdGetInstanceProcAddr(void *from, const char *name)
{
	static const struct { const char *name; void *function; } known[] = {
		{"vkCreateInstance", create_instance}, {"vkEnumerateInstanceExtensionProperties", no_extensions}, {"vkEnumeratePhysicalDevices", list_gpus},
		{"vkEnumerateDeviceExtensionProperties", no_device_extensions}, {"vkGetPhysicalDeviceProperties", properties},
	};
	for (int i = 0; i < 5; i++)
		if (strcmp(name, known[i].name) == 0)
			return known[i].function;
	// Of the rest, it claims only Vulkan 1.0's.
	return strpbrk(name + strlen(name) - 1, "2RT") || strstr(name, "Version") || strstr(name, "Groups") ? NULL : zero;
}

static const char *text(void *display, int name) { return display ? "NVIDIA" : "EGL_EXT_device_base EGL_EXT_device_enumeration EGL_EXT_platform_device"; }
static int list_devices(int most, void **list, int *count) { return !list_gpus(instances, (uint32_t *)count, list); }
static int success(void) { return 0x3000; }

static void *egl_function(const char *name)
{
	return !strcmp(name, "eglQueryString") ? (void *)text : !strcmp(name, "eglQueryDevicesEXT") ? (void *)list_devices : !strcmp(name, "eglGetError") ? success : one;
}

int __egl_Main(uint32_t version, void *exports, void *vendor, void **imports)
{
	// getPlatformDisplay, getSupportsAPI, getVendorString, getProcAddress, getDispatchAddress and setDispatchIndex.
	void *ours[] = {the_instance, one, NULL, egl_function, nothing, zero};
	memcpy(imports, ours, sizeof ours);
	return 1;
}
