//! Fills a new domain from a stream. The domain is sealed only once all of that has been checked.

use std::collections::BTreeMap;
use std::os::unix::net::UnixStream;

use ssc_builder::Builder;
use ssc_crypto::{Nonce, SymmetricKey};
use ssc_migration::{Chunks, Error, Frames, Manifest, Reader, State};
use ssc_proto::domb::Role;
use ssc_proto::node::FromDomb;
use ssc_proto::spec::Vif;
use ssc_proto::tenant::Lease;
use ssc_proto::{Cause, DomId, Fault, Name, RequestId};

use super::{baseline, refusal};
use crate::domain::fault;
use crate::host::Host;
use crate::moves::target::Source;
use crate::share::Slot;
use crate::vm::Vm;

/// The most windows in which a moving guest may have rearranged its memory.
const MAX_REARRANGED: usize = 1 << 16;

/// The stream that a domain came from.
#[derive(Clone)]
pub struct Origin {
    pub save: Nonce,
    pub features: Vec<u32>,
}

pub enum Sender {
    /// With `force`, its volumes and vTPM may have been used since.
    Save {
        force: bool,
    },
    Host(Source),
}

pub struct Arrival {
    pub manifest: Manifest,
    from: Sender,
    save: Nonce,
    reader: Reader<UnixStream>,
    _transfer: Slot<'static>,
}

impl Sender {
    /// A save can rot, but a link delivers what it is given.
    fn explain(&self, error: Error) -> Fault {
        match (self, error) {
            (Self::Save { .. }, error) | (_, error @ Error::Io(_)) => error.into(),
            (_, Error::CutShort) => {
                Fault::new(Cause::Unreachable, "the link between the hosts closed")
            }
            _ => Fault::new(Cause::Tampered, "the stream was altered between the hosts"),
        }
    }
}

impl Arrival {
    /// Reads as far as the memory.
    pub fn new(
        host: &Host,
        _transfer: Slot<'static>,
        key: &SymmetricKey,
        from: Sender,
        stream: &UnixStream,
    ) -> Result<Self, Fault> {
        let is_live = matches!(from, Sender::Host(_));
        let chunks = Chunks::new(stream.try_clone()?).map_err(|error| from.explain(error))?;
        let save = chunks.header.id;
        let (manifest, reader) =
            Reader::new(chunks, key, is_live).map_err(|error| from.explain(error))?;
        manifest.spec.check()?;
        if manifest.spec.role != Role::UdomU
            || manifest.baseline != baseline(manifest.spec.memory_mib)
        {
            return Err(refusal("the VM is not of a kind that this release builds"));
        }
        let lacking = lacking(&manifest.features, &host.xen.features()?);
        if !lacking.is_empty() {
            return Err(refusal(format_args!(
                "this host's CPUs lack what the guest has seen: {}",
                lacking.join(", ")
            )));
        }
        Ok(Self { manifest, from, save, reader, _transfer })
    }

    pub fn origin(&self) -> Origin {
        Origin { save: self.save, features: self.manifest.features.clone() }
    }

    pub fn is_live(&self) -> bool {
        matches!(self.from, Sender::Host(_))
    }

    /// The guest goes on using the addresses that it had.
    pub fn wish_for_addresses(&self, vifs: &mut [Vif]) {
        for vif in vifs {
            let had = self.manifest.addresses.iter().find(|lease| lease.mac == vif.mac);
            vif.ip = had.map(|lease| lease.ip).or(vif.ip);
        }
    }

    /// For a domain that has been admitted. Sdom0 could lie, so this prevents only accidents.
    /// Returns the stamps that its volumes are to get back if it never runs.
    pub fn check_devices(
        &self,
        host: &Host,
        id: RequestId,
        domid: u16,
        leases: &[Lease],
    ) -> Result<Vec<Nonce>, Fault> {
        let (now, other) = stamps(host, id, domid, &self.manifest)?;
        match (&self.from, other, self.manifest.addresses.iter().find(|had| !leases.contains(had)))
        {
            (Sender::Save { force: false }, Some(volume), _) => Err(refusal(format_args!(
                "volume {volume} has been used since the save, and the guest could corrupt it; `ssc \
                 restore --force` goes on regardless"
            ))),
            (Sender::Save { .. }, ..) => Ok(now),
            (_, Some(volume), _) => Err(refusal(format_args!(
                "this host's volume {volume} is another: the hosts must share their storage"
            ))),
            (_, _, Some(Lease { ip, .. })) => Err(Fault::new(
                Cause::OutOfAddresses,
                format!("the guest's address, {ip}, is not free on this host"),
            )),
            _ => Ok(Vec::new()),
        }
    }

    /// Returns once the VM may run here.
    pub fn fill(
        mut self,
        host: &Host,
        id: RequestId,
        vm: &Vm,
        builder: &mut Builder,
    ) -> Result<(), Fault> {
        if let Sender::Host(source) = &mut self.from {
            source.go_ahead()?;
        }
        self.load_memory(vm, builder)?;
        let (State { vcpus, vtpm }, digest) =
            self.reader.finish().map_err(|error| self.from.explain(error))?;
        (builder.load_vcpus(&self.manifest.features, &vcpus)).map_err(|error| {
            refusal(format_args!("the guest's vCPUs do not fit this host: {error}"))
        })?;
        match self.from {
            Sender::Save { force } => vm.import_vtpm(host, &vtpm, force),
            Sender::Host(source) => source.await_claim(host, vm, digest, || {
                host.node.call::<()>(id, &FromDomb::Seize { domid: DomId(builder.domid()) })?;
                if let (_, Some(volume)) = stamps(host, id, builder.domid(), &self.manifest)? {
                    return Err(refusal(format_args!(
                        "this copy is stale: volume {volume} has been used since it was made"
                    )));
                }
                vm.import_vtpm(host, &vtpm, true)
            }),
        }
    }

    fn load_memory(&mut self, vm: &Vm, builder: &mut Builder) -> Result<(), Fault> {
        let mut rearranged = BTreeMap::new();
        let may_recur = self.is_live() || self.manifest.checkpoint.is_some();
        while let Some(frames) = self.reader.frames().map_err(|error| self.from.explain(error))? {
            let (Frames { first, ram, zero, data, pages }, usual) =
                (frames, self.manifest.baseline.ram(frames.first));
            let has = rearranged.remove(&first).unwrap_or(usual);
            rearranged.extend((may_recur && ram != usual).then_some((first, ram)));
            if vm.signal.stopped().is_some() {
                return Err(refusal("the VM was destroyed meanwhile"));
            } else if rearranged.len() > MAX_REARRANGED {
                return Err(refusal("the guest has scattered its memory too widely to be moved"));
            }
            (builder.rearrange(first, has, ram))
                .and_then(|()| builder.clear_pages(first, zero))
                .and_then(|()| builder.load_pages(first, data, pages))
                .map_err(fault)?;
        }
        Ok(())
    }
}

/// Those that a domain's volumes have now, and the first volume whose stamp is not the manifest's.
fn stamps<'m>(
    host: &Host,
    id: RequestId,
    domid: u16,
    Manifest { spec, stamps, checkpoint, .. }: &'m Manifest,
) -> Result<(Vec<Nonce>, Option<&'m Name>), Fault> {
    let now = super::stamps(host, id, domid, spec)?;
    // A checkpoint has brought its own copy of each disk that the guest can write to.
    let mut kept =
        spec.disks.iter().enumerate().filter(|(_, d)| !(d.writable && checkpoint.is_some()));
    let other = kept.find(|(i, _)| now.get(*i) != stamps.get(*i));
    Ok((now, other.map(|(_, disk)| &disk.volume)))
}

fn lacking(wanted: &[u32], offered: &[u32]) -> Vec<String> {
    let has = |words: &[u32], bit: usize| {
        words.get(bit / 32).is_some_and(|word| word & (1 << (bit % 32)) != 0)
    };
    let bits = (0..32 * wanted.len()).filter(|bit| has(wanted, *bit) && !has(offered, *bit));
    bits.take(64).map(ssc_xen::feature_name).collect()
}

#[test]
fn only_a_feature_that_the_host_lacks_is_a_blocker() {
    assert_eq!(lacking(&[0b11, 1], &[0b110]), ["FPU", "SSE3"]);
    assert!(lacking(&[0b10, 0], &[0b110]).is_empty());
}
