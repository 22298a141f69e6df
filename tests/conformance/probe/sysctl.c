/* SPDX-License-Identifier: Apache-2.0 */
#include "probe.h"

#define SYSCTL(op, ...) ROW(XEN_SYSCTL_##op, "", HOST) { return sysctl(op, __VA_ARGS__); }

SYSCTL(physinfo)
SYSCTL(sched_id)
SYSCTL(getcpuinfo, .u.getcpuinfo = { 8, { .p = data } })
SYSCTL(availheap, .u.availheap.node = -1)
SYSCTL(cputopoinfo, .u.cputopoinfo = { 8, { .p = data } })
SYSCTL(numainfo, .u.numainfo = { 1, { .p = data } })
SYSCTL(pcitopoinfo, .u.pcitopoinfo = { 1, { .p = data }, { .p = data } })
SYSCTL(get_cpu_levelling_caps)
SYSCTL(get_cpu_featureset, .u.cpu_featureset = { XEN_SYSCTL_cpu_featureset_host, 64, { .p = data } })
SYSCTL(get_cpu_policy, .u.cpu_policy.index = XEN_SYSCTL_cpu_policy_host)
SYSCTL(readconsole, .u.readconsole = { .buffer.p = data, .count = 64 })
SYSCTL(cpupool_op, .u.cpupool_op = { XEN_SYSCTL_CPUPOOL_OP_INFO, .cpumap = { { .p = data }, 8 } })
SYSCTL(get_pmstat, .u.get_pmstat.type = PMSTAT_get_max_cx)
SYSCTL(pm_op, .u.pm_op.cmd = XEN_SYSCTL_pm_op_get_max_cstate)
SYSCTL(psr_cmt_op, .u.psr_cmt_op.cmd = XEN_SYSCTL_PSR_CMT_enabled)
SYSCTL(psr_alloc, .u.psr_alloc.cmd = XEN_SYSCTL_PSR_get_l3_info)
SYSCTL(tbuf_op, .u.tbuf_op.cmd = XEN_SYSCTL_TBUFOP_get_info)
SYSCTL(perfc_op, .u.perfc_op.cmd = XEN_SYSCTL_PERFCOP_query)
SYSCTL(lockprof_op, .u.lockprof_op.cmd = XEN_SYSCTL_LOCKPROF_query)
SYSCTL(coverage_op, .u.coverage_op.cmd = XEN_SYSCTL_COVERAGE_get_size)
SYSCTL(livepatch_op, .u.livepatch.cmd = XEN_SYSCTL_LIVEPATCH_LIST)
SYSCTL(dt_overlay)

ROW(XEN_SYSCTL_getdomaininfolist, "", ANY)
{
    const struct xen_domctl_getdomaininfo *first = data;
    long rc = sysctl(getdomaininfolist, .u.getdomaininfolist = { target, 1, { .p = data } });

    if ( rc < 0 )
        return rc;

    return SYSCTL_REPLY.getdomaininfolist.num_domains && first->domain == target ? 0 : UNLISTED;
}

ROW(XEN_SYSCTL_debug_keys, "", HOST)
{
    *(char *)data = 'h';

    return sysctl(debug_keys, .u.debug_keys = { { .p = data }, 1 });
}

static long ratelimit(uint32_t cmd, uint32_t microseconds)
{
    return sysctl(scheduler_op, .u.scheduler_op = { 0, XEN_SCHEDULER_CREDIT2, cmd,
                                                    .u.sched_credit2 = { microseconds } });
}

ROW(XEN_SYSCTL_scheduler_op, "/get", HOST) { return ratelimit(XEN_SYSCTL_SCHEDOP_getinfo, 0); }

ROW(XEN_SYSCTL_scheduler_op, "/set", HOST)
{
    uint32_t before;

    ratelimit(XEN_SYSCTL_SCHEDOP_getinfo, 0);
    before = SYSCTL_REPLY.scheduler_op.u.sched_credit2.ratelimit_us;

    return UNDOING(ratelimit(XEN_SYSCTL_SCHEDOP_putinfo, 2000),
                   ratelimit(XEN_SYSCTL_SCHEDOP_putinfo, before));
}

#define hotplug(what) sysctl(cpu_hotplug, .u.cpu_hotplug = { 1, XEN_SYSCTL_CPU_HOTPLUG_##what })

ROW(XEN_SYSCTL_cpu_hotplug, "/offline", HOST) { return hotplug(OFFLINE); }
ROW(XEN_SYSCTL_cpu_hotplug, "/online", HOST) { return hotplug(ONLINE); }

/* A frame of the lab's RAM.  If it is in use, Xen only marks it. */
#define page(what) \
    sysctl(page_offline_op, .u.page_offline = { sysctl_##what, 0x20000, 0x20000, { data } })

ROW(XEN_SYSCTL_page_offline_op, "/query", HOST) { return page(query_page_offline); }
ROW(XEN_SYSCTL_page_offline_op, "/offline", HOST) { return page(page_offline); }
ROW(XEN_SYSCTL_page_offline_op, "/online", HOST) { return page(page_online); }
