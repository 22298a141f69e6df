//! `top`.

use std::io::{self, IsTerminal};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;
use ssc_proto::tenant::Vm;

use crate::cli::Style;
use crate::host::Udom0;
use crate::output;

const INTERVAL: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &[u8] = b"\x1b[H\x1b[2J";

pub struct Sample {
    pub vms: Vec<Vm>,
    taken: Instant,
}

impl Sample {
    /// Of a list that has just come.
    pub fn of(vms: Vec<Vm>) -> Self {
        Self { vms, taken: Instant::now() }
    }

    fn take(udom0: &Udom0) -> Result<Self> {
        Ok(Self::of(udom0.live_vms()?))
    }

    /// Each VM with its percentage of one CPU, busiest first. A new domain has none yet.
    pub fn loads(&self, earlier: &Self) -> Vec<(&Vm, Option<f64>)> {
        let elapsed = (self.taken - earlier.taken).as_secs_f64();
        let load = |vm: &Vm| {
            let before = earlier.vms.iter().find(|old| old.name == vm.name)?;
            let used = vm.cpu_seconds - before.cpu_seconds;
            (before.domid == vm.domid && used >= 0.0).then(|| (used / elapsed * 1e3).round() / 10.0)
        };
        let mut loads: Vec<_> = self.vms.iter().map(|vm| (vm, load(vm))).collect();
        loads.sort_by(|(a, a_load), (b, b_load)| {
            b_load.unwrap_or(0.0).total_cmp(&a_load.unwrap_or(0.0)).then(a.name.cmp(&b.name))
        });
        loads
    }
}

pub fn top(udom0: &Udom0, style: Style) -> Result<()> {
    let mut earlier = Sample::take(udom0)?;
    loop {
        sleep(INTERVAL);
        let sample = Sample::take(udom0)?;
        let loads = sample.loads(&earlier);
        if style.json {
            let objects = loads.iter().map(|(vm, load)| {
                let mut object = super::list::describe(vm);
                object["cpu_percent"] = json!(load);
                object
            });
            return output::json(&objects.collect::<Vec<_>>());
        }
        if !io::stdout().is_terminal() {
            return show(&loads);
        }
        output::write(CLEAR_SCREEN)?;
        show(&loads)?;
        earlier = sample;
    }
}

fn show(loads: &[(&Vm, Option<f64>)]) -> Result<()> {
    let rows = loads.iter().map(|(vm, load)| {
        let [name, domid, memory, vcpus, state, time, role, _] = super::list::row(vm);
        let load = load.map_or("-".into(), |load| format!("{load:.1}"));
        [name, domid, role, state, load, time, memory, vcpus]
    });
    output::table(["Name", "ID", "Role", "State", "CPU(%)", "Time(s)", "Mem", "VCPUs"], rows)
}
