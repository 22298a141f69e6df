// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
/* Keeps process `pid` off the task list while loaded. For a test's own guest only. */
#include <linux/module.h>
#include <linux/sched/task.h>
#include <linux/stop_machine.h>

static int pid;
module_param(pid, int, 0);

static struct task_struct *task;

/* Both run with the machine stopped, since modules cannot take tasklist_lock. */
static int unlink(void *unused)
{
	list_del_init(&task->tasks);
	return 0;
}

static int relink(void *unused)
{
	if (pid_alive(task))
		list_add_tail_rcu(&task->tasks, &init_task.tasks);
	return 0;
}

static int __init start(void)
{
	struct pid *found = find_get_pid(pid);

	task = get_pid_task(found, PIDTYPE_TGID);
	put_pid(found);
	return task ? stop_machine(unlink, NULL, NULL) : -ESRCH;
}

static void __exit stop(void)
{
	stop_machine(relink, NULL, NULL);
	put_task_struct(task);
}

module_init(start);
module_exit(stop);
MODULE_DESCRIPTION("Test fixture: takes a process off the task list");
MODULE_LICENSE("GPL");
