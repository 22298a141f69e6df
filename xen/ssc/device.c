/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The one device that an SD can give a UdomU: a range of bytes in Xen's memory,
 * which the guest reaches by emulated accesses and the holder by copy.
 *
 * An ioreq server would need writable mappings, and a share of dm_op.  This
 * shows the holder nothing of the guest but what it writes to the range.
 */
#include <xen/event.h>
#include <xen/guest_access.h>
#include <xen/xvmalloc.h>

#include <asm/hvm/io.h>
#include <asm/x86_emulate.h>
#include <public/hvm/hvm_info_table.h>

#include "private.h"

struct ssc_device {
    struct domain *holder;      /* Changes only while the guest is paused. */
    DECLARE_BITMAP(waiting, HVM_MAX_VCPUS);     /* Each holds one pause. */
    uint8_t bytes[XEN_SSC_DEVICE_SIZE];
};

static bool is_within(uint64_t offset, unsigned int length)
{
    return offset < XEN_SSC_DEVICE_SIZE && length <= XEN_SSC_DEVICE_SIZE - offset;
}

static int cf_check claims(struct vcpu *v, unsigned long address)
{
    return v->domain->ssc.device && is_within(address - XEN_SSC_DEVICE_BASE, 1);
}

static int cf_check guest_read(struct vcpu *v, unsigned long address,
                               unsigned int length, unsigned long *value)
{
    unsigned long offset = address - XEN_SSC_DEVICE_BASE;

    if ( length > sizeof(*value) || !is_within(offset, length) )
        return X86EMUL_UNHANDLEABLE;

    *value = 0;
    memcpy(value, v->domain->ssc.device->bytes + offset, length);

    return X86EMUL_OKAY;
}

static int cf_check guest_write(struct vcpu *v, unsigned long address,
                                unsigned int length, unsigned long value)
{
    struct ssc_device *device = v->domain->ssc.device;
    unsigned long offset = address - XEN_SSC_DEVICE_BASE;

    if ( length > sizeof(value) || !is_within(offset, length) )
        return X86EMUL_UNHANDLEABLE;

    if ( !device->holder )
        return X86EMUL_OKAY;

    memcpy(device->bytes + offset, &value, length);

    /* One instruction can write several times. */
    if ( offset < XEN_SSC_DEVICE_REGISTERS &&
         !test_bit(v->vcpu_id, device->waiting) )
    {
        vcpu_pause_nosync(v);
        set_bit(v->vcpu_id, device->waiting);
        send_guest_global_virq(device->holder, VIRQ_MEM_EVENT);
    }

    return X86EMUL_OKAY;
}

static void release(const struct domain *d)
{
    struct vcpu *v;

    for_each_vcpu ( d, v )
        if ( test_and_clear_bit(v->vcpu_id, d->ssc.device->waiting) )
            vcpu_unpause(v);
}

int ssc_use_device(struct domain *d, struct xen_ssc_device *request)
{
    XEN_GUEST_HANDLE_PARAM(void) theirs =
        guest_handle_from_ptr(_p(request->buffer), void);
    struct ssc_device *device = ACCESS_ONCE(d->ssc.device);
    uint8_t *ours;

    if ( !device || ACCESS_ONCE(device->holder) != current->domain )
        return -EPERM;

    if ( (request->flags & ~(XEN_SSC_DEVICE_write | XEN_SSC_DEVICE_release)) ||
         !is_within(request->offset, request->length) )
        return -EINVAL;

    /* First, so that the copy has the write for which a vCPU waits. */
    request->waiting = !bitmap_empty(device->waiting, HVM_MAX_VCPUS);
    smp_rmb();

    ours = device->bytes + request->offset;
    if ( request->flags & XEN_SSC_DEVICE_write
         ? copy_from_guest(ours, theirs, request->length)
         : copy_to_guest(theirs, ours, request->length) )
        return -EFAULT;

    if ( request->flags & XEN_SSC_DEVICE_release )
        release(d);

    return 0;
}

/* No holder sees what another was sent. */
static void change_holder(struct domain *d, struct domain *holder)
{
    struct ssc_device *device = d->ssc.device;

    memset(device->bytes, holder ? 0 : ~0, sizeof(device->bytes));
    release(d);
    smp_wmb();
    ACCESS_ONCE(device->holder) = holder;
}

int ssc_plug_device(struct domain *holder, struct domain *d)
{
    static const struct hvm_mmio_ops ops = { claims, guest_read, guest_write };
    struct ssc_device *device = d->ssc.device ?: xvzalloc(struct ssc_device);

    if ( !device )
        return -ENOMEM;

    if ( device->holder )
        return device->holder == holder ? 0 : -EBUSY;

    domain_pause(d);
    if ( !d->ssc.device )
        register_mmio_handler(d, &ops);
    ACCESS_ONCE(d->ssc.device) = device;
    change_holder(d, holder);
    domain_unpause(d);

    return 0;
}

void ssc_unplug_device(const struct domain *holder, struct domain *d)
{
    if ( !d->ssc.device || d->ssc.device->holder != holder )
        return;

    domain_pause(d);
    change_holder(d, NULL);
    domain_unpause(d);
}

/* A TPM's buffer holds secrets, and Xen's own heap is not scrubbed. */
void ssc_scrub_device(const struct domain *d)
{
    if ( d->ssc.device )
        memset(d->ssc.device->bytes, 0, sizeof(d->ssc.device->bytes));
}
