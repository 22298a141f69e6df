//! `list` and `info`.

use anyhow::Result;
use serde_json::{Value, json};
use ssc_proto::Name;
use ssc_proto::tenant::{Account, Allowance, Request, State, StoreOp, Vm};
use ssc_proto::units::{format_rate, format_size};

use super::vm::{death_code, explain, find};
use crate::cli::Style;
use crate::host::Udom0;
use crate::output::{self, field};

pub fn list(udom0: &Udom0, only: Option<Name>, all: bool, style: Style) -> Result<()> {
    let mut vms = udom0.vms()?;
    let total = vms.len();
    match &only {
        Some(given) => vms = vec![find(vms, given)?],
        None => vms.retain(|vm| all || vm.state != State::Dead),
    }
    vms.sort_by(|a, b| a.name.cmp(&b.name));
    if style.json {
        return output::json(&vms.iter().map(describe).collect::<Vec<_>>());
    }
    let header = ["Name", "ID", "Mem", "VCPUs", "State", "Time(s)", "Role", "Addresses"];
    output::table(header, vms.iter().map(row))?;
    for vm in &vms {
        if let Some(death) = &vm.death {
            output::say(format_args!("\n{}", explain(&vm.name, death)))?;
        }
    }
    if only.is_none() && vms.len() < total {
        let hidden = total - vms.len();
        output::notice(format_args!("{hidden} dead not shown: `ssc list --all` says why"));
    }
    Ok(())
}

pub fn row(vm: &Vm) -> [String; 8] {
    let addresses: Vec<_> = vm.addresses.iter().map(|lease| lease.ip.to_string()).collect();
    [
        vm.name.to_string(),
        vm.domid.map_or("-".into(), |domid| domid.to_string()),
        vm.memory_mib.to_string(),
        vm.vcpus.to_string(),
        vm.state.to_string(),
        format!("{:.1}", vm.cpu_seconds),
        vm.role.to_string(),
        if addresses.is_empty() { "-".into() } else { addresses.join(",") },
    ]
}

pub fn describe(vm: &Vm) -> Value {
    let mut object = json!({
        "name": vm.name,
        "domid": vm.domid,
        "role": vm.role,
        "state": vm.state,
        "memory_mib": vm.memory_mib,
        "vcpus": vm.vcpus,
        "cpu_seconds": vm.cpu_seconds,
        "restarts": vm.restarts,
        "addresses": vm.addresses.iter().map(|lease| lease.ip).collect::<Vec<_>>(),
    });
    if let Some(death) = &vm.death {
        object["death"] = death_code(death).into();
        object["explanation"] = explain(&vm.name, death).into();
    }
    object
}

pub fn info(udom0: &Udom0, style: Style) -> Result<()> {
    let account: Account = udom0.call(Request::Store(StoreOp::Account))?;
    let (address, host, key) = (&udom0.address, &udom0.session.host, udom0.tenant_key());
    let administrator = udom0.session.tenant.map(|_| udom0.key.public());
    if style.json {
        let info = json!({ "address": address, "host": host, "key": key, "administrator": administrator, "account": account });
        return output::json(&info);
    }
    let usage = |Allowance { used, limit }, show: fn(u64) -> String| match limit {
        Some(limit) => format!("{} of {}", show(used), show(limit)),
        None => format!("{}, with no quota", show(used)),
    };
    let what = if udom0.session.dashboard.is_some() { "Dashboard" } else { "Host" };
    field(what, format_args!("{} at {address}, of provider {}", host.host, host.provider))?;
    field("Release", &host.release)?;
    field("Tenant", format_args!("{}, key {key}", account.name))?;
    if let Some(own) = administrator {
        field("You", format_args!("an administrator, key {own}"))?;
    }
    field("Addresses", account.addresses.map_or("none".into(), |range| range.to_string()))?;
    field("Memory", usage(account.memory_mib, |mib| format!("{mib} MiB")))?;
    field("vCPUs", usage(account.vcpus, |count| count.to_string()))?;
    field("Disk", usage(account.disk_bytes, format_size))?;
    let rate = |bits| format!("{} each way, for all your VMs", format_rate(bits));
    field("Network", account.net_bits_per_second.map_or("no quota".into(), rate))
}
