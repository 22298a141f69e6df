//! Processes: the task list, checked against the pid table.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::memory::escaped;
use crate::space::{Address, Space};
use crate::walk::{self, Census, MAX_ITEMS};
use crate::{Error, Finding, Kernel, Kind, Memory, Result};

const PF_KTHREAD: u32 = 0x0020_0000;

/// Its ids are those of the guest's first namespaces.
#[derive(Debug, PartialEq, Serialize)]
pub struct Process {
    pub pid: u32,
    pub ppid: u32,
    /// The effective one.
    pub uid: u32,
    pub name: String,
    pub kernel_thread: bool,
    /// From the task list.
    pub hidden: bool,
}

/// In order of pid.
pub fn processes(memory: &mut dyn Memory, kernel: &Kernel) -> Result<Vec<Process>> {
    let at = &kernel.offsets;
    let describe = |space: &mut Space, (task, hidden)| {
        let (pid, name) = identify(space, kernel, task)?;
        let (parent, cred) = (task + at.task_parent, task + at.task_cred);
        let (parent, cred) = (space.pointer(parent)?, space.pointer(cred)?);
        Ok(Process {
            pid,
            ppid: space.u32(parent + at.task_tgid)?,
            uid: space.u32(cred + at.cred_euid)?,
            name,
            kernel_thread: space.u32(task + at.task_flags)? & PF_KTHREAD != 0,
            hidden,
        })
    };
    let mut processes: Vec<_> = kernel.space(memory).steadily(|space| {
        census(space, kernel)?.all().map(|task| describe(space, task)).collect()
    })?;
    processes.sort_by_key(|process| process.pid);
    Ok(processes)
}

pub(crate) fn check(space: &mut Space, kernel: &Kernel) -> Result<Vec<Finding>> {
    let finding = |space: &mut Space, task| {
        let (pid, name) = identify(space, kernel, task)?;
        let text = format!("process {pid} ({name}) is in the pid table but not on the task list");
        Ok(Finding::new(Kind::HiddenProcess, pid.into(), text))
    };
    census(space, kernel)?.hidden.into_iter().map(|task| finding(space, task)).collect()
}

/// A task's pid and name.
pub(crate) fn identify(space: &mut Space, kernel: &Kernel, task: Address) -> Result<(u32, String)> {
    let name = space.array::<16>(task + kernel.offsets.task_comm)?;
    Ok((space.u32(task + kernel.offsets.task_tgid)?, escaped(&name)))
}

/// Of the `task_struct`s that lead a thread group.
pub(crate) fn census(space: &mut Space, kernel: &Kernel) -> Result<Census> {
    let link = kernel.offsets.task_tasks;
    let list = |space: &mut Space| {
        let nodes = walk::list(space, kernel.globals.init_task + link)?;
        Ok(nodes.into_iter().map(|node| node - link).collect())
    };
    Census::take(space, list, |space| leaders(space, kernel))
}

/// Each leader in the pid table, and its pid.
fn leaders(space: &mut Space, kernel: &Kernel) -> Result<BTreeMap<Address, u32>> {
    let (at, tgid) = (&kernel.offsets, u64::from(kernel.constants.pidtype_tgid));
    let mut leaders = BTreeMap::new();
    for pid in walk::xarray(space, kernel.globals.init_pid_ns + at.namespace_pids, at.xa_slots)? {
        let link = space.pointer(pid + at.pid_tasks + 8 * tgid)?;
        if !link.is_null() {
            leaders.insert(link - 16 * tgid - at.task_pid_links, space.u32(pid + at.pid_numbers)?);
        }
        if leaders.len() > MAX_ITEMS {
            return Err(Error::TooMany("processes"));
        }
    }
    Ok(leaders)
}
