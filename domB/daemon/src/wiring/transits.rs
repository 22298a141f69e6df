//! The devices of VMs on other hosts. Each joins only the tenant's own SDs, and outlasts their restarts.

use ssc_init::lock;
use ssc_proto::domb::Role;
use ssc_proto::spec::Device;
use ssc_proto::transit::{Kind, MAX_TRANSITS, Transit};
use ssc_proto::{Cause, Fault, Name};

use super::Wiring;
use super::route::Route;
use crate::host::Host;

impl Wiring {
    /// The old ones go first, so that no SD has one volume open twice.
    pub fn set_transits(&self, host: &Host, all: &[Transit]) -> Result<(), Fault> {
        let is_sound = |transit: &Transit| {
            let is_disk = matches!(transit.kind, Kind::Disk(_));
            transit.hub != transit.sd && is_disk == matches!(transit.device, Device::Disk(_))
        };
        if !all.iter().all(is_sound) {
            return Err(Fault::new(Cause::BadRequest, "a transit joins two SDs by one device"));
        }
        for route in &mut lock(&self.0).routes {
            route.wanted &= route.transit.as_ref().is_none_or(|transit| all.contains(transit));
        }
        self.dismantle(host, |route| route.transit.is_some() && !route.wanted);

        let mut books = lock(&self.0);
        for transit in all {
            let present = || books.routes.iter().filter(|route| route.transit.is_some());
            if present().any(|route| route.wanted && route.transit.as_ref() == Some(transit)) {
                continue;
            } else if present().count() >= MAX_TRANSITS {
                let detail = format!("one host's SDs can serve {MAX_TRANSITS} devices on others");
                return Err(Fault::new(Cause::OverLimit, detail));
            }
            let is_mtsd = |sd: &&Name| books.seats.get(sd).is_some_and(|it| it.role != Role::Sd);
            if let Some(mtsd) = [&transit.hub, &transit.sd].into_iter().find(is_mtsd) {
                return Err(Fault::beyond_reach(mtsd));
            }
            let entry = books.hop(&transit.hub)?;
            let way = [&transit.sd].into_iter().chain(transit.returns.then_some(&transit.hub));
            let hops = way.map(|sd| books.hop(sd)).collect::<Result<Vec<_>, _>>()?;
            books.routes.push(Route::of_transit(transit, entry, &hops));
            books.mend(host)?;
        }
        Ok(())
    }
}
