//! Passes saves on, chunk by chunk, so that a host's fault among them can be veiled.

use std::io::Write;
use std::time::Duration;

use ssc_migration::{ABANDONED, Chunks};
use ssc_proto::dashboard::Opening;
use ssc_proto::save::Restored;
use ssc_proto::spec::Spec;
use ssc_proto::tenant::{Lease, Request, VmOp};
use ssc_proto::{Cause, Fault, Name, wire};
use ssc_reception::Connection;

use crate::cloud::Job;
use crate::hosts::outcome;
use crate::veil::veil;

/// As long as domB waits for the tenant to have stored it.
const TO_STORE: Duration = Duration::from_secs(900);

impl Job {
    pub fn save(&self, host: &Name, op: VmOp, caller: &mut Connection) -> Result<(), Fault> {
        let ends = match &op {
            VmOp::Save { name, keep_running: false, .. } => Some(name.clone()),
            _ => None,
        };
        let (most, mut stream): (u64, _) = self.open(host, Request::Vm(op))?;
        let mut chunks = Chunks::new(&mut stream).map_err(|error| veil(error.into()))?;
        wire::reply(caller, &most)?;
        caller.write_all(&chunks.header.encode())?;
        loop {
            match chunks.relay() {
                Ok(Some(chunk)) => caller.write_all(chunk)?,
                Ok(None) => break,
                Err(fault) => {
                    return caller.write_all(&ABANDONED).map_err(Fault::from).and(Err(veil(fault)));
                }
            }
        }
        caller.be_patient(Some(TO_STORE))?;
        wire::receive::<()>(caller)?;
        wire::send(&mut stream, &())?;
        outcome::<()>(&mut stream)?;
        if let Some(name) = ends {
            self.change(|books| books.vms.remove(&name))?;
            drop(self.survey(host));
            // Its volumes are free only once the SDs on other hosts have let go of them.
            self.turn().map(|turn| self.weave(&turn))?;
        }
        wire::reply(caller, &())
    }

    pub fn restore(
        &self,
        (spec, addresses): (&Spec, &[Lease]),
        Opening { key, nonce, force, unmonitored }: Opening,
        caller: &mut Connection,
    ) -> Result<(), Fault> {
        let (host, restored) = self.bear(spec, addresses, |host| {
            let restore = VmOp::Restore { key, nonce, force, unmonitored };
            let ((), mut stream) = self.open(host, Request::Vm(restore))?;
            wire::reply(caller, &())?;
            let mut chunks = Chunks::new(&mut *caller)?;
            // A host that refuses it says why before it hangs up.
            let mut is_heard = stream.write_all(&chunks.header.encode()).is_ok();
            while let Some(chunk) = is_heard.then(|| chunks.next_stored()).transpose()?.flatten() {
                is_heard = stream.write_all(chunk).is_ok();
            }
            let restored: Restored = outcome(&mut stream)?;
            let name = self.authentic(host, &restored.measurement)?.name;
            if name != spec.name {
                self.call::<()>(host, Request::Vm(VmOp::Destroy { name }))?;
                return Err(Fault::new(Cause::BadRequest, "the save is of another VM"));
            }
            Ok(restored)
        })?;
        let measurement = self.countersign(&host, &restored.measurement)?;
        wire::reply(caller, &Restored { measurement, ..restored })
    }
}
