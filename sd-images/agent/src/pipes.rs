//! The devices that pass through this SD. domB lists them, and each has a thread that plugs it.
//!
//! ```text
//! Starting -> Serving                     until domB withdraws it
//!    ^   \--> Refused                     until the next parcel
//!    \----------/
//! ```

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use ssc_init::{HELD_NODE, PIPES_NODE, lock};
use ssc_proto::alerts::Alert;
use ssc_proto::sd::Pipe;
use ssc_proto::spec::Device;
use ssc_proto::{Cause, Fault, Name};
use ssc_xen::{Store, Watch};

use crate::Agent;
use crate::hook::{self, Refusal};

const PLUG_TIME: Duration = Duration::from_secs(120);
const TICK: Duration = Duration::from_millis(50);

#[derive(Clone, PartialEq)]
enum State {
    Starting,
    Serving,
    Refused(String),
}

#[derive(Default)]
struct Table {
    /// By serial. A pipe that is withdrawn has none.
    states: BTreeMap<u64, State>,
    parcels: u64,
}

#[derive(Default)]
pub struct Pipes {
    table: Mutex<Table>,
    changed: Condvar,
}

impl Pipes {
    pub fn maintain(&'static self, agent: &'static Agent) -> io::Result<Infallible> {
        let mut changes = Watch::new(PIPES_NODE)?;
        let mut threads = BTreeMap::<u16, JoinHandle<()>>::new();
        loop {
            changes.wait()?;
            let listed = ssc_sd::pipes(&agent.store)?;
            let mut table = lock(&self.table);
            table.states.retain(|serial, _| listed.values().any(|pipe| pipe.serial == *serial));
            threads.retain(|_, thread| !thread.is_finished());
            for (slot, pipe) in listed {
                table.states.entry(pipe.serial).or_insert_with(|| {
                    // A slot's new backend has the same frontend beyond it as the old.
                    let earlier = threads.remove(&slot);
                    let serve = move || {
                        earlier.map(JoinHandle::join);
                        self.hold(agent, slot, &pipe).unwrap_or_else(|error| crate::fail(error));
                    };
                    threads.insert(slot, thread::spawn(serve));
                    State::Starting
                });
            }
            self.changed.notify_all();
        }
    }

    /// domB leaves the frontend in place for as long as the node is there.
    fn hold(&self, agent: &Agent, slot: u16, pipe: &Pipe) -> io::Result<()> {
        let held = format!("{HELD_NODE}/{slot}");
        agent.store.write(&held, "")?;
        if ssc_sd::pipe(&agent.store, slot)?.as_ref() == Some(pipe) {
            self.serve(agent, slot, pipe)?;
        }
        agent.store.remove(&held)
    }

    fn serve(&self, agent: &Agent, slot: u16, pipe: &Pipe) -> io::Result<()> {
        let is_wanted = |table: &Table| table.states.contains_key(&pipe.serial);
        while is_wanted(&lock(&self.table)) {
            let Some(ends) = hook::Ends::find(pipe) else {
                thread::sleep(TICK);
                continue;
            };
            let parcels = lock(&self.table).parcels;
            match hook::start(agent, slot, pipe, &ends) {
                Ok(plugged) => {
                    self.set(pipe, State::Serving);
                    return plugged.serve(agent, slot, pipe, || drop(self.wait_while(is_wanted)));
                }
                // A parcel that came meanwhile may be the one that it lacked.
                Err(_) if lock(&self.table).parcels != parcels => {}
                Err(Refusal::NotYet(why)) => self.set(pipe, State::Refused(why.into())),
                Err(Refusal::Failed(why)) => {
                    let text = format!("{} is not served: {why}", pipe.device);
                    agent.outbox.push(Alert {
                        vm: Some(pipe.vm.clone()),
                        ..Alert::new("device-refused", text)
                    });
                    self.set(pipe, State::Refused(why));
                }
            }
            drop(self.wait_while(|table| is_wanted(table) && table.parcels == parcels));
            self.set(pipe, State::Starting);
        }
        Ok(())
    }

    fn wait_while(&self, holds: impl Fn(&Table) -> bool) -> MutexGuard<'_, Table> {
        let waited = self.changed.wait_while(lock(&self.table), |table| holds(table));
        waited.unwrap_or_else(PoisonError::into_inner)
    }

    fn set(&self, pipe: &Pipe, state: State) {
        lock(&self.table).states.entry(pipe.serial).and_modify(|old| *old = state);
        self.changed.notify_all();
    }

    /// Gives those that were refused another try.
    pub fn note_parcel(&self) {
        let mut table = lock(&self.table);
        table.parcels += 1;
        for state in table.states.values_mut().filter(|state| **state != State::Serving) {
            *state = State::Starting;
        }
        self.changed.notify_all();
    }

    pub fn connected(&self, store: &Store, vm: &Name, device: Device) -> Result<(), Fault> {
        let refuse = |why: &str| Err(Fault::new(Cause::Service, why));
        let is_meant = |pipe: &Pipe| pipe.vm == *vm && pipe.device == device;
        let Some(Pipe { serial, .. }) = ssc_sd::pipes(store)?.into_values().find(is_meant) else {
            return refuse("the domain before it on the way is not running");
        };
        let starting =
            |table: &mut Table| table.states.get(&serial).is_none_or(|s| *s == State::Starting);
        let waited = self.changed.wait_timeout_while(lock(&self.table), PLUG_TIME, starting);
        match waited.unwrap_or_else(PoisonError::into_inner).0.states.get(&serial) {
            Some(State::Serving) => Ok(()),
            Some(State::Refused(why)) => refuse(why),
            _ => refuse("the device beyond it has not appeared"),
        }
    }
}
