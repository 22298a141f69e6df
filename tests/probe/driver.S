/* SPDX-License-Identifier: Apache-2.0 */
        .text
        .globl start
start:  xor %eax, %eax
        ret

        /* Firmware loads only an image that has relocations. */
        .data
        .quad start
