/* SPDX-License-Identifier: Apache-2.0 */
ENTRY(start)
PHDRS { all PT_LOAD; notes PT_NOTE; }
SECTIONS {
    . = 0x100000;
    .text : { *(.text*) *(.rodata*) *(.data*) *(.bss*) } :all
    .notes : { *(.note.Xen) } :all :notes
    /DISCARD/ : { *(*) }
}
