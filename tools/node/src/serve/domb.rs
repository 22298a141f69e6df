//! domB's requests. It is trusted, and reports its own outcomes by `Record`.

use std::fs;
use std::io::{self, BufReader, Read, Write};
use std::net::IpAddr;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ssc_crypto::Nonce;
use ssc_proto::domb::Role;
use ssc_proto::node::{File, FromDomb};
use ssc_proto::wire::{self, Call};
use ssc_proto::{Cause, Fault, RequestId, front};

use super::{Outcome, accept, done, finish, value};
use crate::agent::Agent;
use crate::events::{Attempt, Source};
use crate::sync::lock;

pub const RELEASE: &str = "/usr/lib/ssc";
const DIAL_TIME: Duration = Duration::from_secs(30);

pub fn answer(agent: &Arc<Agent>, mut stream: UnixStream) {
    let Some(Call { id, op, .. }) = accept(&mut stream, wire::MAX_MESSAGE) else { return };
    let outcome = match op {
        FromDomb::Admit(admission) if admission.role != Role::Udom0 && agent.has_dashboards() => {
            Err(Fault::new(Cause::WrongState, "this host runs only dashboards: log in again"))
        }
        FromDomb::Admit(admission) => {
            let agreed = lock(&agent.offers).check(&admission);
            agreed.and_then(|()| lock(&agent.ledger).admit(admission)).and_then(value)
        }
        FromDomb::Offers { tenant } => {
            lock(&agent.offers).signed_for(tenant).map_err(Fault::from).and_then(value)
        }
        FromDomb::Agreed { offer, in_force: true } => done(lock(&agent.offers).accept(offer)),
        FromDomb::Agreed { offer, in_force: false } => {
            done(lock(&agent.offers).remove(offer).map_err(Fault::from))
        }
        FromDomb::Plug { domid } => done(agent.plug(domid)),
        FromDomb::Replug { domid, sd } => done(agent.replug(domid, sd)),
        FromDomb::Release { domid } => done(agent.release(domid)),
        FromDomb::Stamps { domid } => agent.stamps(domid).and_then(value),
        FromDomb::Unstamp { domid } => done(agent.unstamp(domid)),
        FromDomb::Restamp { domid, stamps } => done(agent.restamp(domid, stamps)),
        FromDomb::Seize { domid } => done(lock(&agent.ledger).seize(domid)),
        FromDomb::Evidence { nonce } => agent.evidence(&nonce),
        FromDomb::Dial { address, passage } => dial(id, address, passage, &mut stream),
        FromDomb::Fetch(file) => {
            open(agent, file).and_then(|file| send(file, u64::MAX, &mut stream))
        }
        FromDomb::Discard { tenant, name } => done(agent.shelf(tenant).discard_image(name)),
        FromDomb::Record { tenant, event } => {
            let (source, action) = (Source::Tenant(tenant), event.action);
            let attempt =
                Attempt { source, request: id, tenant: Some(tenant), action, domid: event.domid };
            agent.events.record(attempt, event.cause);
            agent.tell_tenants(attempt, event.cause);
            value(())
        }
    };
    finish(&mut stream, outcome);
}

fn open(agent: &Agent, file: File) -> Result<fs::File, Fault> {
    let path = Path::new(RELEASE).join(match file {
        File::Udom0Kernel => "udom0-vmlinuz".into(),
        File::Udom0Ramdisk => "udom0-initrd".into(),
        File::Dashboard => "dashboard-initrd".into(),
        File::Grub => "grub-pvh.elf".into(),
        File::SdKernel => "service-vmlinuz".into(),
        File::SdAgent => "sd-agent".into(),
        File::StockSd(name) => format!("sd-{name}"),
        File::Mtsd(image) => format!("mtsd-{image}"),
        File::Database(sha256) => lock(&agent.offers).database_file(sha256).display().to_string(),
        File::Cached { tenant, name } => return agent.shelf(tenant).image(name),
    });
    fs::File::open(&path).map_err(|error| {
        let path = path.display();
        let detail = format!("the host cannot read {path} ({error}); its operator must restore it");
        Fault::new(Cause::HostNotReady, detail)
    })
}

/// A tenant chooses the address, but not the port or what is said first.
fn dial(id: RequestId, address: IpAddr, passage: Nonce, domb: &mut UnixStream) -> Outcome {
    let mut peer = super::front::dial(address, DIAL_TIME)?;
    peer.set_read_timeout(Some(DIAL_TIME))?;
    // Whatever else listens there must not speak to the tenant.
    wire::call::<()>(&mut peer, id, &front::Request::Peer { passage }).map_err(|fault| {
        Fault::new(
            Cause::Unreachable,
            format!("{address} does not expect the VM ({})", fault.cause),
        )
    })?;
    wire::reply(domb, &())?;
    let _ = ssc_link::splice(domb.try_clone()?, peer);
    Ok(None)
}

pub(super) fn send(file: fs::File, most: u64, stream: &mut impl Write) -> Outcome {
    let size = file.metadata()?.len().min(most);
    wire::reply(stream, &size)?;
    // A refusal would now be taken for part of the file, so a failure shows as an early end.
    let _ = io::copy(&mut BufReader::with_capacity(1 << 18, file.take(size)), stream);
    Ok(None)
}
