//! One device's way from its VM, through any SDs, to Sdom0 or a private network.

use std::net::Ipv4Addr;

use ssc_proto::node::Frontend;
use ssc_proto::sd::Pipe;
use ssc_proto::spec::{Device, Vif};
use ssc_proto::transit::{Kind, Transit};
use ssc_proto::{DomId, Mac, Name};

use crate::xenstore::SDOM0;

/// Marks the numbers of disks beyond `xvdp`.
const EXTENDED_DISK: u32 = 1 << 28;

pub struct Route {
    /// The VM's domain, unless this is a `transit`.
    pub owner: Option<u16>,
    pub transit: Option<Transit>,
    pub vm: Option<Name>,
    pub device: Device,
    pub kind: Kind,
    pub address: Option<Ipv4Addr>,
    /// From the VM outwards. Those that have been dismantled are gone.
    pub links: Vec<Link>,
    /// False until the VM can use it, and again once the VM has gone.
    pub wanted: bool,
}

/// A frontend and its backend.
#[derive(Clone, Copy)]
pub struct Link {
    pub front: Frontend,
    /// The frontend's own place in its SD, or None in the VM.
    pub front_slot: Option<u16>,
    /// For the frontend with which a transit starts, which is a pipe by itself: the same.
    pub entry: Option<u16>,
    pub back: u16,
    /// Which of its SD's pipes the backend is, or None in Sdom0.
    pub slot: Option<u16>,
    pub front_made: bool,
    pub back_made: bool,
}

impl Route {
    /// `hops` has each SD's domid, and a slot that is free in it.
    pub fn new(
        owner: u16,
        vm: Option<Name>,
        device: Device,
        kind: Kind,
        hops: &[(u16, u16)],
    ) -> Self {
        let private = matches!(kind, Kind::Vif(Vif { network: Some(_), .. }));
        let (transit, address, links, wanted) = Default::default();
        let route = Self { owner: Some(owner), transit, vm, device, kind, address, links, wanted };
        route.laid((owner, None), hops, !private)
    }

    pub fn of_transit(transit: &Transit, (hub, slot): (u16, u16), hops: &[(u16, u16)]) -> Self {
        let Transit { vm, device, kind, address, .. } = transit.clone();
        let (vm, transit, links) = (Some(vm), Some(transit.clone()), Vec::new());
        let route = Self { owner: None, transit, vm, device, kind, address, links, wanted: true };
        route.laid((hub, Some(slot)), hops, false)
    }

    fn laid(mut self, mut near: (u16, Option<u16>), hops: &[(u16, u16)], to_sdom0: bool) -> Self {
        let hops = hops.iter().map(|(domid, slot)| (*domid, Some(*slot)));
        for (back, slot) in hops.chain(to_sdom0.then_some((SDOM0, None))) {
            let front = Frontend { domid: DomId(near.0), number: self.number(near.1) };
            let (front_slot, front_made, back_made) = (near.1, false, false);
            let entry = front_slot.filter(|_| self.links.is_empty());
            self.links.push(Link { front, front_slot, entry, back, slot, front_made, back_made });
            near = (back, slot);
        }
        self
    }

    fn number(&self, slot: Option<u16>) -> u32 {
        match (self.device, slot) {
            (Device::Disk(vdev), None) => vdev.number(),
            (Device::Disk(_), Some(slot)) => EXTENDED_DISK | (u32::from(slot) << 8),
            (Device::Vif(index), None) => index as u32,
            (Device::Vif(_), Some(slot)) => slot.into(),
        }
    }

    /// The frontend that Sdom0 serves, if any.
    pub fn end(&self) -> Option<Frontend> {
        self.links.last().filter(|link| link.back == SDOM0).map(|link| link.front)
    }

    pub fn bus(&self) -> &'static str {
        match self.kind {
            Kind::Disk(_) => "vbd",
            Kind::Vif(_) => "vif",
        }
    }

    /// The nodes that a link's frontend has for its kind of device, and those of its backend.
    pub fn nodes(&self, link: &Link) -> [Vec<(&'static str, String)>; 2] {
        let number = link.front.number.to_string();
        match &self.kind {
            Kind::Disk(disk) => {
                // Linux under PVH ignores a "cdrom", expecting an emulated one.
                let kind = ("device-type", "disk".to_string());
                let mode = if disk.writable && !disk.cdrom { "w" } else { "r" };
                let back = [("mode", mode), ("type", "phy"), ("params", "")];
                let mut back: Vec<_> = back.map(|(name, value)| (name, value.into())).into();
                back.extend([kind.clone(), ("dev", disk.vdev.to_string())]);
                [vec![kind, ("virtual-device", number)], back]
            }
            Kind::Vif(vif) => {
                let own = |slot| Mac::of_port(link.front.domid.0, slot);
                let mac = link.front_slot.map_or(vif.mac, own).to_string();
                let both = vec![("handle", number), ("mac", mac)];
                [both.clone(), [both, vec![("script", String::new())]].concat()]
            }
        }
    }

    /// What the SD at a link's far end is told.
    pub fn pipe(&self, link: &Link, serial: u64) -> Option<Pipe> {
        let (volume, writable, network) = match &self.kind {
            Kind::Disk(disk) => (Some(disk.volume.clone()), disk.writable && !disk.cdrom, None),
            Kind::Vif(vif) => (None, true, vif.network.clone()),
        };
        let is_onward = |next: &&Link| next.front.domid.0 == link.back && next.entry.is_none();
        let (onward, transit) = (self.links.iter().find(is_onward), self.transit.as_ref());
        Some(Pipe {
            vm: self.vm.clone()?,
            domid: self.owner.map(DomId),
            device: self.device,
            inner: Some(format!("{}/{}", link.front.domid, link.front.number)),
            outer: onward.map(|next| next.front.number),
            serial,
            volume,
            writable,
            network,
            address: self.address,
            transit: transit.filter(|_| link.entry.is_none()).map(|transit| transit.number),
        })
    }

    /// What the hub at the near end of a transit's first link is told.
    pub fn entry(&self, link: &Link, serial: u64) -> Option<Pipe> {
        let (outer, transit) = (Some(link.front.number), Some(self.transit.as_ref()?.number));
        Some(Pipe { inner: None, outer, transit, ..self.pipe(link, serial)? })
    }
}
