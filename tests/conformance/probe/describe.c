/* SPDX-License-Identifier: Apache-2.0 */
/* All that the caller can learn of a target, but for what changes by itself. */
#include "probe.h"

#define HASH_START 0xcbf29ce484222325UL

/* FNV-1a, a word at a time. */
static uint64_t hash(uint64_t sum, const void *bytes, size_t size)
{
    for ( size_t i = 0; i < size / sizeof(uint64_t); i++ )
        sum = (sum ^ ((const uint64_t *)bytes)[i]) * 0x100000001b3UL;

    return sum;
}

static void describe_host(FILE *out)
{
    if ( sysctl(physinfo) >= 0 )
        fprintf(out, " cpus=%u ram=%lu", SYSCTL_REPLY.physinfo.nr_cpus,
                SYSCTL_REPLY.physinfo.total_pages);
    if ( sysctl(getdomaininfolist, .u.getdomaininfolist = { 0, 256, { .p = data } }) >= 0 )
        fprintf(out, " domains=%u", SYSCTL_REPLY.getdomaininfolist.num_domains);
    if ( sysctl(scheduler_op, .u.scheduler_op = { 0, XEN_SCHEDULER_CREDIT2,
                                                  XEN_SYSCTL_SCHEDOP_getinfo }) >= 0 )
        fprintf(out, " ratelimit=%u", SYSCTL_REPLY.scheduler_op.u.sched_credit2.ratelimit_us);
    fprintf(out, " enforcing=%ld", flask(GETENFORCE));
}

static void describe_settings(FILE *out)
{
    struct xen_domctl_getdomaininfo *info = &DOMCTL_REPLY.getdomaininfo;

    if ( domctl(getdomaininfo) >= 0 )
        fprintf(out, " state=%x limit=%lu label=%u handle=%lx",
                info->flags & ~(XEN_DOMINF_blocked | XEN_DOMINF_running), info->max_pages,
                info->ssidref, hash(HASH_START, info->handle, sizeof(info->handle)));
    if ( ssc(status) >= 0 )
        fprintf(out, " role=%u flags=%x", SSC_REPLY.status.role, SSC_REPLY.status.flags);
    if ( domctl(getvcpuaffinity,
                .u.vcpuaffinity = { 0, XEN_VCPUAFFINITY_HARD, { { .p = data }, 8 } }) >= 0 )
        fprintf(out, " affinity=%x", *(uint8_t *)data);
    if ( domctl(scheduler_op,
                .u.scheduler_op = { XEN_SCHEDULER_CREDIT2, XEN_DOMCTL_SCHEDOP_getinfo }) >= 0 )
        fprintf(out, " weight=%u", DOMCTL_REPLY.scheduler_op.u.credit2.weight);
}

static void describe_contents(FILE *out)
{
    struct hvm_hw_cpu *cpu = data;
    uint64_t sum = HASH_START;
    unsigned int rights = 0;

    if ( ssc(holders) < 0 )
        return;
    for ( unsigned int i = 0; i < XEN_SSC_MAX_HOLDERS; i++ )
        rights |= SSC_REPLY.holders.grant[i].rights;
    fprintf(out, " rights=%u", rights);
    fprintf(out, " pages=%ld", memory(current_reservation, xen_memory_domain, target));
    fprintf(out, " last_gfn=%ld", memory(maximum_gpfn, xen_memory_domain, target));

    if ( domctl(gethvmcontext_partial,
                .u.hvmcontext_partial = { HVM_SAVE_CODE(CPU), 0, sizeof(*cpu), { .p = data } }) >= 0 )
    {
        cpu->tsc = 0;
        fprintf(out, " registers=%lx", hash(HASH_START, cpu, sizeof(*cpu)));
    }

    for ( uint64_t at = TARGET_START; at < TARGET_END; at += DATA_BYTES )
    {
        if ( ssc(copy, .u.copy = { at, DATA_BYTES, (uintptr_t)data }) < 0 )
            return;
        sum = hash(sum, data, DATA_BYTES);
    }
    fprintf(out, " memory=%lx", sum);
}

void describe(FILE *out)
{
    if ( target == DOMID_INVALID )
        return describe_host(out);

    describe_settings(out);
    describe_contents(out);
}
