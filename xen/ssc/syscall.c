/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Neither SVM nor VMX can intercept SYSCALL.  So while it is trapped, EFER.SCE
 * is clear in hardware, though not in the guest's view.  SYSCALL and SYSRET then
 * raise #UD, and are emulated here.
 */
#include <asm/hvm/emulate.h>

#include "private.h"

#define OPC_SYSCALL X86EMUL_OPC(0x0f, 0x05)
#define OPC_SYSRET  X86EMUL_OPC(0x0f, 0x07)

static bool cf_check needs_sce(const struct x86_emulate_state *state,
                               const struct x86_emulate_ctxt *ctxt)
{
    return ctxt->opcode == OPC_SYSCALL || ctxt->opcode == OPC_SYSRET;
}

/* Handles an intercepted #UD, or returns false. */
bool ssc_emulate_syscall(struct cpu_user_regs *regs)
{
    struct vcpu *curr = current;
    struct hvm_emulate_ctxt ctxt;
    struct xen_ssc_event event = {
        .trap = XEN_SSC_TRAP_syscall,
        .data = { regs->rax, regs->rdi, regs->rsi, regs->rdx,
                  regs->r10, regs->r8, regs->r9 },
    };
    int rc;

    if ( !ssc_traps_syscalls(curr->domain) )
        return false;

    ssc_note_state(&event);
    hvm_emulate_init_once(&ctxt, needs_sce, regs);
    rc = hvm_emulate_one(&ctxt, VIO_no_completion);

    if ( rc == X86EMUL_UNHANDLEABLE || rc == X86EMUL_UNIMPLEMENTED )
    {
        hvm_inject_hw_exception(X86_EXC_UD, X86_EVENT_NO_EC);
        return true;
    }

    if ( rc == X86EMUL_EXCEPTION )
        hvm_inject_event(&ctxt.ctxt.event);
    hvm_emulate_writeback(&ctxt);

    if ( rc == X86EMUL_OKAY && ctxt.ctxt.opcode == OPC_SYSCALL )
        ssc_raise(&event);

    return true;
}
