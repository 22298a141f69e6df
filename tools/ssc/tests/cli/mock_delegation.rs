//! The mock's rights and administrators, and the replies that a test scripts for the rest.

use ssc_crypto::{PublicKey, Signed};
use ssc_proto::administrators::Administrators;
use ssc_proto::alerts::Record;
use ssc_proto::dump::Dump;
use ssc_proto::sd::{MAX_PARCEL, Note, Output, Parcel};
use ssc_proto::tenant::{Delegation, Request, Sd};
use ssc_proto::wire::{read_frame, reply, send};
use ssc_proto::{Cause, Fault, Name, Rights, extents};

use crate::mock::Stream;

#[derive(Default)]
pub struct Delegated {
    pub grants: Vec<Delegation>,
    pub administrators: Option<Signed<Administrators>>,
    /// Replies as usual, but changes neither of those.
    pub deaf: bool,
    pub sds: Vec<Sd>,
    /// The verb and arguments of the latest call.
    pub called: Vec<String>,
    pub outputs: Vec<Output>,
    pub alerts: Vec<Record>,
    pub dump: Option<Dump>,
    pub extents: Vec<(u64, Vec<u8>)>,
    /// Leaves out the end of the alerts or of a dump.
    pub cut: bool,
    pub parcels: Vec<(Name, Parcel, Vec<u8>)>,
    /// The SD that refuses its parcels, or the VM whose devices are not served.
    pub failing: Option<Name>,
    pub notes: Vec<Note>,
}

impl Delegated {
    pub fn admits(&self, tenant: &PublicKey, key: &PublicKey) -> bool {
        let list = self.administrators.as_ref().map(|list| list.verify(tenant).unwrap());
        list.is_some_and(|list| list.members.iter().any(|member| member.key == *key))
    }

    pub fn serve(&mut self, stream: &mut Stream, request: Request) -> Result<(), Fault> {
        match request {
            Request::Grant(asked) => reply(stream, &self.delegate(asked, |old, new| old | new)),
            Request::Revoke(asked) => reply(stream, &self.delegate(asked, |old, new| old & !new)),
            Request::Grants => reply(stream, &self.grants),
            Request::Sds => reply(stream, &self.sds),
            Request::Call { verb, arguments, .. } => {
                self.called = [vec![verb.to_string()], arguments].concat();
                reply(stream, &())?;
                Ok(self.outputs.iter().try_for_each(|output| send(stream, output))?)
            }
            Request::Alerts { since, .. } => {
                let latest = self.alerts.iter().map(number).max().unwrap_or(0);
                reply(stream, &latest)?;
                let wanted = |record: &&Record| since > latest || number(record) > since;
                self.alerts.iter().filter(wanted).try_for_each(|record| send(stream, record))?;
                if self.cut { Ok(()) } else { Ok(send(stream, &())?) }
            }
            Request::DumpCore { .. } => {
                reply(stream, &self.dump)?;
                let mut sender = extents::Sender::new(stream, 1)?;
                self.extents.iter().try_for_each(|(at, bytes)| sender.send(*at, bytes))?;
                if self.cut { Ok(()) } else { Ok(sender.finish()?) }
            }
            Request::Administrators(offer) => {
                if !self.deaf && serial(&offer) > serial(&self.administrators) {
                    self.administrators = offer;
                }
                reply(stream, &self.administrators)
            }
            Request::Deliver { sd, parcel, .. } => {
                reply(stream, &true)?;
                let bytes = read_frame(stream, MAX_PARCEL)?;
                self.check(&sd)?;
                self.parcels.push((sd, parcel, bytes));
                reply(stream, &())
            }
            Request::Connected { name } => self.check(&name).and_then(|()| reply(stream, &())),
            Request::Notes => reply(stream, &self.notes),
            other => unreachable!("{other:?}"),
        }
    }

    fn check(&self, name: &Name) -> Result<(), Fault> {
        let failing = self.failing.as_ref().filter(|failing| *failing == name);
        failing.map_or(Ok(()), |_| Err(Fault::new(Cause::Service, "it will not")))
    }

    fn delegate(&mut self, mut asked: Delegation, combine: fn(u16, u16) -> u16) -> Rights {
        let index = self.grants.iter().position(|old| old.sd == asked.sd && old.vm == asked.vm);
        let old = index.map_or(Rights::default(), |index| self.grants.remove(index).rights);
        let new = Rights::from_bits(combine(old.bits(), asked.rights.bits()));
        let rights = if self.deaf { old } else { new };
        asked.rights = rights;
        self.grants.extend((!rights.is_empty()).then_some(asked));
        rights
    }
}

fn number(record: &Record) -> u64 {
    let (Record::Alert { seq: last, .. } | Record::Gap { last, .. }) = record;
    *last
}

fn serial(list: &Option<Signed<Administrators>>) -> Option<u64> {
    let signed = serde_json::to_value(list).unwrap();
    Some(serde_json::from_str::<Administrators>(signed["statement"].as_str()?).unwrap().serial)
}
