// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
/*
 * While loaded, alters parts of the kernel that nothing uses. For a test's own guest only.
 * Each parameter is an address from /proc/kallsyms. With none, it does nothing.
 */
#include <linux/module.h>
#include <asm/desc.h>
#include <asm/unistd.h>

#define UNUSED_VECTOR 0xe0

static unsigned long sys_call_table_at, idt_table_at, text_at;
module_param_named(sys_call_table, sys_call_table_at, ulong, 0);
module_param_named(idt_table, idt_table_at, ulong, 0);
module_param_named(text, text_at, ulong, 0);

static long elsewhere(void)
{
	return -ENOSYS;
}

static void *entry = elsewhere;
static gate_desc gate;

/* Its own inverse, so unloading puts everything back. */
static void exchange(void)
{
	unsigned long flags, cr0;

	local_irq_save(flags);
	cr0 = read_cr0();
	asm volatile("mov %0, %%cr0" : : "r"(cr0 & ~X86_CR0_WP) : "memory");
	if (sys_call_table_at)
		swap(entry, ((void **)sys_call_table_at)[__NR_tuxcall]);
	if (idt_table_at)
		swap(gate, ((gate_desc *)idt_table_at)[UNUSED_VECTOR]);
	if (text_at)
		*(u8 *)text_at ^= 0xff;
	asm volatile("mov %0, %%cr0" : : "r"(cr0) : "memory");
	local_irq_restore(flags);
}

static int __init start(void)
{
	pack_gate(&gate, GATE_INTERRUPT, (unsigned long)elsewhere, 0, 0, __KERNEL_CS);
	exchange();
	return 0;
}

module_init(start);
module_exit(exchange);
MODULE_DESCRIPTION("Test fixture: alters the system-call table, the IDT or text");
MODULE_LICENSE("GPL");
