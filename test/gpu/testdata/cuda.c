// Compiles a kernel from PTX, runs it on the first GPU, and prints its result and the libcuda that ran it.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>

static const char ptx[] =
	".version 6.4\n.target sm_75\n.address_size 64\n"
	".entry times_six(.param .u64 out, .param .u32 in) {\n"
	"  .reg .u64 p; .reg .u32 n;\n"
	"  ld.param.u64 p, [out]; ld.param.u32 n, [in];\n"
	"  mul.lo.u32 n, n, 6; st.global.u32 [p], n; ret;\n"
	"}\n";

#define CALL(name, ...) do { \
	int code = ((int (*)())dlsym(cuda, name))(__VA_ARGS__); \
	if (code) return printf("%s: error %d\n", name, code), 1; \
} while (0)

int main(void)
{
	void *cuda = dlopen("libcuda.so.1", RTLD_NOW), *context, *module, *kernel;
	if (!cuda)
		return puts(dlerror()), 1;
	struct link_map *map;
	unsigned long long memory;
	int device, in = 7, out = 0;
	dlinfo(cuda, RTLD_DI_LINKMAP, &map);
	CALL("cuInit", 0);
	CALL("cuDeviceGet", &device, 0);
	CALL("cuCtxCreate_v2", &context, 0, device);
	CALL("cuModuleLoadData", &module, ptx);
	CALL("cuModuleGetFunction", &kernel, module, "times_six");
	CALL("cuMemAlloc_v2", &memory, sizeof out);
	CALL("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&memory, &in}, NULL);
	CALL("cuMemcpyDtoH_v2", &out, memory, sizeof out);
	printf("%d from %s\n", out, realpath(map->l_name, NULL));
	return 0;
}
