// Takes 256 MiB of the first GPU's memory, and keeps it.
#include <dlfcn.h>
#include <unistd.h>

#define CALL(name, ...) ((int (*)())dlsym(cuda, name))(__VA_ARGS__)

int main(void)
{
	void *cuda = dlopen("libcuda.so.1", RTLD_NOW), *context;
	unsigned long long memory;
	if (!cuda || CALL("cuInit", 0) || CALL("cuCtxCreate_v2", &context, 0, 0) || CALL("cuMemAlloc_v2", &memory, 256UL << 20))
		return 1;
	return pause();
}
