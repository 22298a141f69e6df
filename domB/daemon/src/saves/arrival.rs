//! Fills a new domain from a stream. The domain is sealed only once all of that has been checked.

use std::os::unix::net::UnixStream;

use ssc_builder::Builder;
use ssc_crypto::{Nonce, SymmetricKey};
use ssc_migration::{Chunks, Frames, Machine, Reader};
use ssc_proto::domb::Role;
use ssc_proto::node::FromDomb;
use ssc_proto::spec::Vif;
use ssc_proto::{DomId, Fault, RequestId, wire};

use super::{baseline, refusal};
use crate::domain::fault;
use crate::host::{Host, Tenant};
use crate::registry::Signal;
use crate::share::Transfer;

/// The save that a domain came from.
#[derive(Clone)]
pub struct Origin {
    pub save: Nonce,
    pub features: Vec<u32>,
}

pub struct Arrival {
    pub machine: Machine,
    /// Whether its volumes and vTPM may have been used since.
    pub force: bool,
    save: Nonce,
    reader: Reader<UnixStream>,
    _transfer: Transfer<'static>,
}

impl Arrival {
    /// Asks for the stream, and reads as far as the memory.
    pub fn new(
        host: &Host,
        tenant: &'static Tenant,
        key: &SymmetricKey,
        force: bool,
        peer: &mut UnixStream,
    ) -> Result<Self, Fault> {
        let _transfer = tenant.share.begin_transfer()?;
        wire::reply(peer, &())?;
        let chunks = Chunks::new(peer.try_clone()?)?;
        let (save, (machine, reader)) = (chunks.header.id, Reader::new(chunks, key)?);
        let (manifest, spec) = (&machine.manifest, &machine.manifest.spec);
        spec.check()?;
        if spec.role != Role::UdomU || manifest.baseline != baseline(spec.memory_mib) {
            return Err(refusal("the save is not of a VM that this release builds"));
        }
        let lacking = lacking(&manifest.features, &host.xen.features()?);
        if !lacking.is_empty() {
            return Err(refusal(format_args!(
                "this host's CPUs lack what the guest has seen: {}",
                lacking.join(", ")
            )));
        }
        Ok(Self { machine, force, save, reader, _transfer })
    }

    pub fn origin(&self) -> Origin {
        Origin { save: self.save, features: self.machine.manifest.features.clone() }
    }

    /// The guest goes on using the addresses that it had.
    pub fn wish_for_addresses(&self, vifs: &mut [Vif]) {
        for vif in vifs {
            let had = self.machine.manifest.addresses.iter().find(|lease| lease.mac == vif.mac);
            vif.ip = had.map(|lease| lease.ip).or(vif.ip);
        }
    }

    /// For a domain that has been admitted. Sdom0 could lie, so this prevents only accidents.
    /// Returns their stamps.
    pub fn check_volumes(
        &self,
        host: &Host,
        id: RequestId,
        domid: u16,
    ) -> Result<Vec<Nonce>, Fault> {
        let now: Vec<Nonce> = host.node.call(id, &FromDomb::Stamps { domid: DomId(domid) })?;
        let manifest = &self.machine.manifest;
        match manifest
            .spec
            .disks
            .iter()
            .enumerate()
            .find(|(i, _)| now.get(*i) != manifest.stamps.get(*i))
        {
            Some((_, disk)) if !self.force => Err(refusal(format_args!(
                "volume {} has been used since the save, and the guest could corrupt it; `ssc restore --force` goes on regardless",
                disk.volume
            ))),
            _ => Ok(now.into_iter().take(manifest.spec.disks.len()).collect()),
        }
    }

    pub fn load(mut self, builder: &mut Builder, signal: &Signal) -> Result<(), Fault> {
        let Machine { manifest, vcpus, .. } = &self.machine;
        while let Some(Frames { first, ram, data, pages }) = self.reader.frames()? {
            if signal.stopped().is_some() {
                return Err(refusal("the VM was destroyed meanwhile"));
            }
            builder.rearrange(first, manifest.baseline.ram(first), ram).map_err(fault)?;
            builder.load_pages(first, data, pages).map_err(fault)?;
        }
        (builder.load_vcpus(&manifest.features, vcpus)).map_err(|error| {
            refusal(format_args!("the save's vCPUs do not fit this host: {error}"))
        })
    }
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
