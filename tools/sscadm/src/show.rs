//! The agent's answers, as text.

use std::fmt::Display;

use ssc_cloud::Host;
use ssc_proto::admin::{Domain, Event, Info, Mtsd, Scheduled, Tenant, Traffic};
use ssc_proto::tenant::Allowance;
use ssc_proto::units::{format_rate, format_size};

use crate::top::{Figures, Usage};

pub fn info(info: &Info) -> String {
    let unset = || "not set; run `sscadm host init`".to_string();
    let storage = info.storage.as_ref().map_or_else(unset, |path| {
        let free = info.storage_free_bytes.map(|bytes| format!("{} free", format_size(bytes)));
        format!("{} ({})", path.display(), free.as_deref().unwrap_or("missing"))
    });
    let enrolled = if info.enrolled { "yes" } else { "no; the provider must enrol this host" };
    let rows = [
        ("version", info.version.clone()),
        ("enrolled", enrolled.into()),
        ("domB key", info.domb_key.to_string()),
        ("CPUs", info.cpus.to_string()),
        ("memory", format!("{} MiB ({} MiB free)", info.total_mib, info.free_mib)),
        ("storage", storage),
        ("uplink", info.bridge.as_ref().map_or_else(unset, ToString::to_string)),
        ("pool", info.pool.to_string()),
        ("tenants", info.tenants.to_string()),
        ("VMs", info.vms.to_string()),
    ];
    columns(rows.map(|(label, value)| [label.into(), value]).into())
}

pub fn domains(domains: &[Domain]) -> String {
    table(["ID", "ROLE", "TENANT", "STATE", "MEMORY", "VCPUS"], domains, |domain| {
        [
            domain.domid.to_string(),
            domain.role.to_string(),
            or_dash(domain.tenant.as_ref()),
            domain.state.to_string(),
            or_dash(domain.memory_mib.map(|mib| format!("{mib} MiB"))),
            or_dash(domain.vcpus),
        ]
    })
}

pub fn hosts(hosts: &[Host]) -> String {
    let headings = ["NAME", "POOL", "STATE", "CPUS", "BUSY", "MEMORY", "FREE", "DOMAINS", "PLACED"];
    table(headings, hosts, |Host { name, pool, state, drained, load, placed_vms, placed_mib }| {
        [
            name.to_string(),
            pool.to_string(),
            format!("{state}{}", if *drained { ",drained" } else { "" }),
            or_dash(load.map(|load| load.cpus)),
            or_dash(load.map(|load| format!("{}%", load.busy_percent))),
            or_dash(load.map(|load| format!("{} MiB", load.total_mib))),
            or_dash(load.map(|load| format!("{} MiB", load.free_mib))),
            or_dash(load.map(|load| load.domains)),
            format!("{placed_vms} ({placed_mib} MiB)"),
        ]
    })
}

pub fn mtsds(mtsds: &[Mtsd]) -> String {
    table(
        ["TENANT", "MTSD", "OFFER", "STAGE"],
        mtsds,
        |Mtsd { tenant, id, stage, required, manifest }| {
            let stage = format!("{stage}{}", if *required { ", and required" } else { "" });
            [tenant.clone(), manifest.image.to_string(), format!("{id:.16}"), stage]
        },
    )
}

pub fn tenants(tenants: &[Tenant]) -> String {
    let part = |Allowance { used, limit }, show: fn(u64) -> String| match limit {
        Some(limit) => format!("{} of {}", show(used), show(limit)),
        None => show(used),
    };
    let headings = [
        "NAME",
        "ID",
        "VMS",
        "MEMORY",
        "VCPUS",
        "DISK",
        "NET-RATE",
        "WEIGHT",
        "CAP",
        "ADDRESSES",
        "BRIDGE",
    ];
    table(headings, tenants, |Tenant { account, id, bridge, vms, share, .. }| {
        [
            account.name.to_string(),
            format!("{id:.12}"),
            vms.to_string(),
            part(account.memory_mib, |mib| format!("{mib} MiB")),
            part(account.vcpus, |count| count.to_string()),
            part(account.disk_bytes, format_size),
            or_dash(account.net_bits_per_second.map(format_rate)),
            share.weight.to_string(),
            cap(share.cap),
            or_dash(account.addresses),
            bridge.to_string(),
        ]
    })
}

pub fn shares(domains: &[Scheduled]) -> String {
    table(["ID", "ROLE", "TENANT", "VCPUS", "WEIGHT", "CAP"], domains, |domain| {
        [
            domain.domid.to_string(),
            domain.role.to_string(),
            domain.tenant.clone(),
            domain.vcpus.to_string(),
            domain.share.weight.to_string(),
            cap(domain.share.cap),
        ]
    })
}

fn cap(percent: u16) -> String {
    or_dash((percent > 0).then(|| format!("{percent}%")))
}

/// A line for each domain, and then one for each tenant.
pub fn usage(usage: &Usage) -> String {
    let domains = (usage.domains.iter()).map(|one| {
        ([one.domid.to_string(), one.role.to_string(), or_dash(one.tenant.as_ref())], &one.figures)
    });
    let tenants = (usage.tenants.iter())
        .map(|one| (["-".into(), "total".into(), one.tenant.clone()], &one.figures));
    let headings = ["ID", "ROLE", "TENANT", "CPU", "MEMORY", "READ", "WRITTEN", "RECEIVED", "SENT"];
    table(headings, &domains.chain(tenants).collect::<Vec<_>>(), |(labels, figures)| {
        let [id, role, tenant] = labels.clone();
        let [read, written, received, sent] = traffic(figures);
        let cpu = or_dash(figures.cpu_percent.map(|percent| format!("{percent:.1}%")));
        let memory = or_dash(figures.memory_mib.map(|mib| format!("{mib} MiB")));
        [id, role, tenant, cpu, memory, read, written, received, sent]
    })
}

fn traffic(Figures { bytes, bytes_per_second, .. }: &Figures) -> [String; 4] {
    let cell = |of: fn(&Traffic) -> u64, rate: fn(u64) -> String| match of(bytes) {
        0 => "-".into(),
        total => format!("{} ({})", rate(of(bytes_per_second)), format_size(total)),
    };
    let disk = |bytes| format!("{}/s", format_size(bytes));
    let net = |bytes: u64| format_rate(bytes.saturating_mul(8));
    [
        cell(|traffic| traffic.disk_read, disk),
        cell(|traffic| traffic.disk_written, disk),
        cell(|traffic| traffic.net_received, net),
        cell(|traffic| traffic.net_sent, net),
    ]
}

pub fn events(events: &[Event]) -> String {
    table(["TIME", "REQUEST", "TENANT", "ACTION", "DOMID", "RESULT"], events, |event| {
        let result = event.cause.map_or("ok".into(), |cause| cause.to_string());
        [
            utc(event.time),
            event.request.to_string(),
            or_dash(event.tenant.as_ref()),
            event.action.clone(),
            or_dash(event.domid),
            match event.dropped {
                0 => result,
                dropped => format!("{result} (after {dropped} dropped in a flood)"),
            },
        ]
    })
}

fn or_dash(value: Option<impl Display>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

fn table<T, const N: usize>(
    headings: [&str; N],
    items: &[T],
    row: impl Fn(&T) -> [String; N],
) -> String {
    columns([headings.map(String::from)].into_iter().chain(items.iter().map(row)).collect())
}

fn columns<const N: usize>(rows: Vec<[String; N]>) -> String {
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells: Vec<_> = row.iter().zip(widths).map(|(cell, w)| format!("{cell:w$}")).collect();
        cells.join("  ").trim_end().to_string()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// Seconds since 1970, in the form of RFC 3339.
fn utc(time: u64) -> String {
    let (mut day, second) = (time / 86_400, time % 86_400);
    let (mut year, mut month) = (1970, 1);
    loop {
        let length = match month {
            2 => 28 + u64::from(year % 4 == 0 && (year % 100 != 0 || year % 400 == 0)),
            4 | 6 | 9 | 11 => 30,
            _ => 31,
        };
        if day < length || year > 9999 {
            break;
        }
        day -= length;
        (year, month) = (year + month / 12, month % 12 + 1);
    }
    let (hour, minute, second) = (second / 3600, second / 60 % 60, second % 60);
    format!("{year}-{month:02}-{:02}T{hour:02}:{minute:02}:{second:02}Z", day + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_cross_leap_days_and_years() {
        assert_eq!(utc(0), "1970-01-01T00:00:00Z");
        assert_eq!(utc(951_868_799), "2000-02-29T23:59:59Z");
        assert_eq!(utc(1_767_225_600), "2026-01-01T00:00:00Z");
        assert_eq!(utc(4_107_542_400), "2100-03-01T00:00:00Z");
    }
}
