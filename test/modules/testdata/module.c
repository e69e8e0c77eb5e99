// Stands in for one of NVIDIA's modules. Like theirs, the first exports what the others need.
#include <linux/fs.h>
#include <linux/module.h>

static int NVreg_NvLinkDisable, modeset;
module_param(NVreg_NvLinkDisable, int, 0444);
module_param(modeset, int, 0444);

#ifdef NEEDS
extern int NEEDS;
int *GIVES = &NEEDS;
#else
int GIVES;
#endif
EXPORT_SYMBOL(GIVES);

static const struct file_operations operations = {.owner = THIS_MODULE};

static int __init start(void) { return register_chrdev(0, DEVICE, &operations) < 0 ? -EBUSY : 0; }

module_init(start);
MODULE_LICENSE("Dual MIT/GPL");
