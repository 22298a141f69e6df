/* SPDX-License-Identifier: Apache-2.0 */
/* Enters long mode, with the first 2 MiB mapped to themselves for kernel and user alike. */

#define NOTE(type, ...) \
        .balign 4; .long 4, 2f - 1f, type; .asciz "Xen"; 1: __VA_ARGS__; 2: .balign 4

/* Present, writable, user, accessed and dirty: reading through it changes no bit. */
#define ENTRY 0x67
#define LARGE 0x80

        .section .note.Xen, "a", @note
        NOTE(18, .long start)           /* PHYS32_ENTRY */
        /* Enough for xl to load it as a PV guest too, which is never started. */
        NOTE(1, .quad start)            /* ENTRY */
        NOTE(3, .quad 0)                /* VIRT_BASE */
        NOTE(5, .asciz "xen-3.0")       /* XEN_VERSION */
        NOTE(8, .asciz "generic")       /* LOADER */

        .text
        .code32
        .globl start
start:  lgdt gdt_pointer
        mov $0x20, %eax                 /* PAE */
        mov %eax, %cr4
        mov $level4, %eax
        mov %eax, %cr3
        mov $0xc0000080, %ecx           /* EFER */
        mov $0x100, %eax                /* LME */
        xor %edx, %edx
        wrmsr
        mov $0x80000011, %eax           /* PG, ET and PE */
        mov %eax, %cr0
        ljmp $8, $1f

        .code64
1:      mov $stack, %esp
        mov %ebx, %edi
        call offer
        /* It has no IDT, so an injected event ends it. */
        sti
2:      hlt
        jmp 2b

        .data
        .balign 4096
level4: .quad level3 + ENTRY
        .balign 4096
level3: .quad level2 + ENTRY
        .balign 4096
level2: .quad ENTRY + LARGE
        .balign 4096
        .skip 4096
stack:
gdt:    .quad 0, 0x00af9b000000ffff
gdt_pointer:
        .word 15
        .long gdt

        .section .note.GNU-stack, "", @progbits
