//! The nftables rules. They are fixed, and a plan only fills their sets.

use std::io;
use std::process::Command;

use super::Plan;
use crate::program::run;

pub fn install(plan: &Plan) -> io::Result<()> {
    run(Command::new("nft").args(["-f", "-"]), &script(plan)).map(drop)
}

fn script(plan: &Plan) -> String {
    let mut script = String::from(include_str!("filter.nft"));
    let mut add = |family, set, elements: String| {
        script += &format!("add element {family} ssc {set} {{ {elements} }}\n");
    };
    for port in &plan.ports {
        add("bridge", "macs", format!(r#""{}" . {}"#, port.name, port.lease.mac));
        add("bridge", "addresses", format!(r#""{}" . {}"#, port.name, port.lease.ip));
    }
    for segment in plan.segments.values() {
        let (bridge, gateway, uplink) = (&segment.bridge, segment.gateway(), &plan.uplink);
        add("inet", "bridges", format!(r#""{bridge}""#));
        add("inet", "gateways", gateway.to_string());
        add("inet", "own_gateway", format!(r#""{bridge}" . {gateway}"#));
        // With br_netfilter loaded, even traffic within a bridge passes the forward hook.
        for (from, to) in [(bridge, uplink), (uplink, bridge), (bridge, bridge)] {
            add("inet", "routes", format!(r#""{from}" . "{to}""#));
        }
    }
    script
}
