/* SPDX-License-Identifier: Apache-2.0 */
/* Where the probe finds things in the target. */
#ifndef LAYOUT_H
#define LAYOUT_H

/* This range holds the kernel, and every page that a row names. */
#define TARGET_START 0x100000
#define TARGET_END   0x200000

/* A page for each fate, so that no row spoils another's. */
enum { READ, OVERWRITTEN, BROKEN, FREED, REMOVED, MOVED, RETYPED, RING, GRANTED };
#define TARGET_GFN(fate) (0x180UL + (fate))

/* The grant by which it accepts a page from domain 0. */
#define TARGET_TRANSFER_REF 511

#endif
