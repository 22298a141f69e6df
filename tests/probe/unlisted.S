/* SPDX-License-Identifier: Apache-2.0 */
/* A program of one page, which prints "ran". */
#include <sys/syscall.h>

        .globl _start
_start: mov $SYS_write, %eax
        mov $1, %edi
        lea text(%rip), %rsi
        mov $4, %edx
        syscall
        mov $SYS_exit, %eax
        xor %edi, %edi
        syscall
text:   .ascii "ran\n"
