// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
/* Takes itself off the module list, and out of sysfs if `sysfs=0`. For a test's own guest only. */
#include <linux/module.h>

static bool sysfs = true;
module_param(sysfs, bool, 0);

static int __init start(void)
{
	list_del_init(&THIS_MODULE->list);
	if (!sysfs)
		kobject_del(&THIS_MODULE->mkobj.kobj);
	return 0;
}

module_init(start);
MODULE_DESCRIPTION("Test fixture: leaves the module list");
MODULE_LICENSE("GPL");
