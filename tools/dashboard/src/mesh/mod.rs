//! Makes and re-routes the tunnels by which a device reaches an SD on another host, as
//! [`ssc_proto::transit`] draws them. A VM's own way stays as domB measured it.

mod plan;

use std::collections::BTreeMap;
use std::fmt::Write;

use ipnet::Ipv4Net;
use ssc_crypto::{Digest, Nonce, TunnelKey};
use ssc_init::lock;
use ssc_proto::bundle::Bundle;
use ssc_proto::sd::Parcel;
use ssc_proto::spec::{Action, Spec, Vif};
use ssc_proto::tenant::{Lease, Request, State, Vm, VmOp};
use ssc_proto::transit::{self, Transit};
use ssc_proto::{Cause, Fault, Mac, Name, leases, spec};

use crate::books::Helper;
use crate::cloud::{Job, Turn};
use plan::End;
pub use plan::{Plan, hub};

/// The least in which sd:switch unpacks.
pub const HELPER_MIB: u32 = 160;
const PORT: u16 = 7449;

/// What a host's Udom0 has been told.
#[derive(Default)]
pub struct Applied {
    configs: BTreeMap<Name, (Option<Nonce>, Digest)>,
    transits: Option<Vec<Transit>>,
}

pub fn is_helper(vm: &Vm) -> bool {
    vm.stock == Some(transit::image()) && !vm.vifs.is_empty()
}

pub fn helper<'v>(vms: &'v [Vm], name: &Name) -> Option<&'v Vm> {
    vms.iter().find(|vm| vm.name == *name && is_helper(vm) && vm.state != State::Dead)
}

/// The hosts on which something failed.
pub type Troubles = BTreeMap<Name, Fault>;

fn troubles(outcomes: BTreeMap<Name, Result<(), Fault>>) -> impl Iterator<Item = (Name, Fault)> {
    outcomes.into_iter().filter_map(|(host, outcome)| Some((host, outcome.err()?)))
}

impl Job {
    /// Makes each host's helpers, tunnels and transits what the books need, and destroys its strays.
    pub fn weave(&self, turn: &Turn) -> Troubles {
        let plan = Plan::of(&self.books());
        let has_strays = self.books().hosts.values().any(|host| !host.strays.is_empty());
        if lock(&self.woven).replace(plan.clone()).is_some_and(|last| last == plan) && !has_strays {
            return Troubles::new();
        }
        let staffed = self.everywhere(|host| self.staff(host, &plan));
        let mut all = self.reroute(turn);
        all.extend(troubles(self.everywhere(|host| self.dismiss(host, &plan, |_| true))));
        all.extend(troubles(staffed));
        if !all.is_empty() {
            *lock(&self.woven) = None;
        }
        all
    }

    /// Fails for trouble on a host that this VM's devices need.
    pub fn weave_for(&self, turn: &Turn, name: &Name) -> Result<(), Fault> {
        let (mut troubles, books) = (self.weave(turn), self.books());
        let vm = books.vms.get(name).map(|record| &record.vm);
        let routes = vm.into_iter().flat_map(|vm| spec::routes(&vm.disks, &vm.vifs));
        let mut hosts =
            routes.flat_map(|(_, sds)| sds).chain([name]).flat_map(|it| books.host_of(it));
        hosts.find_map(|host| troubles.remove(host)).map_or(Ok(()), Err)
    }

    /// The quick part, which starts and ends no domain.
    pub fn reroute(&self, _: &Turn) -> Troubles {
        let plan = Plan::of(&self.books());
        troubles(self.everywhere(|host| self.route(host, &plan))).collect()
    }

    fn helpers_on(&self, host: &Name) -> BTreeMap<Name, Helper> {
        self.books().hosts.get(host).map(|host| host.helpers.clone()).unwrap_or_default()
    }

    fn staff(&self, host: &Name, plan: &Plan) -> Result<(), Fault> {
        // A hub stays until its transits have gone.
        self.dismiss(host, plan, |name| *name != hub())?;
        let strays = self.books().hosts.get(host).map(|it| it.strays.clone()).unwrap_or_default();
        if strays.is_empty() && plan.helpers(host).next().is_none() {
            return Ok(());
        }
        self.store()?;
        let listed = self.list(host)?;
        for (name, instance) in &strays {
            let is_it = |vm: &Vm| instance.map_or(!is_helper(vm), |it| vm.instance == Some(it));
            if listed.iter().any(|vm| vm.name == *name && is_it(vm)) {
                self.end(host, name)?;
            }
        }
        if !strays.is_empty() {
            self.change(|books| {
                books.hosts.get_mut(host).map(|it| it.strays.retain(|it| !strays.contains(it)))
            })?;
        }
        for name in plan.helpers(host) {
            match helper(&listed, name).filter(|_| self.helpers_on(host).contains_key(name)) {
                Some(Vm { state: State::Paused, .. }) => {
                    self.call(host, Request::Unpause { name: name.clone() })?
                }
                Some(_) => {}
                None => self.hire(host, name, helper(&listed, name).is_some())?,
            }
        }
        Ok(())
    }

    pub fn end(&self, host: &Name, name: &Name) -> Result<(), Fault> {
        match self.call(host, Request::Vm(VmOp::Destroy { name: name.clone() })) {
            Err(Fault { cause: Cause::NotFound, .. }) => Ok(()),
            other => other,
        }
    }

    /// Its address is from the far end of the range, so as to leave no gap among the VMs'.
    fn hire(&self, host: &Name, name: &Name, has_forerunner: bool) -> Result<(), Fault> {
        if has_forerunner {
            self.end(host, name)?;
        }
        let (range, salt) = (self.range()?, Nonce::fresh());
        self.bind(host)?;
        let Lease { mac, ip } = self
            .change(|books| {
                books.hosts.get_mut(host).map(|host| host.helpers.remove(name));
                let active = books.active_leases();
                let ip = leases::addresses(range)
                    .rfind(|ip| active.iter().all(|held| held.ip != *ip))?;
                let lease = Lease { mac: Mac::xen(ssc_crypto::random()), ip };
                books.hosts.get_mut(host)?.helpers.insert(name.clone(), Helper { salt, lease });
                Some(lease)
            })?
            .ok_or_else(|| {
                Fault::new(Cause::OutOfAddresses, "your range has no address left for a tunnel")
            })?;
        let vifs = vec![Vif { mac, ip: Some(ip), through: Vec::new(), network: None }];
        let spec = Spec::of_service(name.clone(), transit::image(), Action::Restart);
        let started = self.start(host, &Spec { vifs, memory_mib: HELPER_MIB, ..spec })?;
        // A VM that was started without the dashboard may have had it.
        if let Some(lease) = started.addresses.first().filter(|lease| lease.ip != ip) {
            let helper = Helper { salt, lease: *lease };
            self.change(|books| {
                books.hosts.get_mut(host).map(|it| it.helpers.insert(name.clone(), helper))
            })?;
        }
        Ok(())
    }

    /// Builds and runs an SD that the tenant has not just asked for. Returns it as its host lists it.
    pub fn start(&self, host: &Name, spec: &Spec) -> Result<Vm, Fault> {
        let (name, nonce) = (&spec.name, Nonce::fresh());
        let create = Request::Vm(VmOp::Create { spec: Box::new(spec.clone()), nonce });
        let built = self.authentic(host, &self.call(host, create)?)?;
        if (&built.name, built.nonce) != (name, nonce) || !built.differences(spec).is_empty() {
            self.end(host, name)?;
            return Err(Fault::new(
                Cause::Untrusted,
                "a host has built another SD than was asked for",
            ));
        }
        self.call::<()>(host, Request::Unpause { name: name.clone() })?;
        self.list(host)?
            .into_iter()
            .find(|vm| vm.name == *name)
            .ok_or_else(|| Fault::no_such_vm(name))
    }

    fn dismiss(
        &self,
        host: &Name,
        plan: &Plan,
        is_due: impl Fn(&Name) -> bool,
    ) -> Result<(), Fault> {
        let is_spare = |name: &Name| is_due(name) && plan.helpers(host).all(|it| it != name);
        for name in self.helpers_on(host).into_keys().filter(is_spare) {
            if name == hub() {
                self.set_transits(host, &[])?;
            }
            if self.list(host)?.iter().any(|vm| vm.name == name && is_helper(vm)) {
                self.end(host, &name)?;
            }
            self.change(|books| books.hosts.get_mut(host).map(|host| host.helpers.remove(&name)))?;
        }
        Ok(())
    }

    /// A tunnel goes before its transit does, or the SD would wait on it to close its disk.
    fn route(&self, host: &Name, plan: &Plan) -> Result<(), Fault> {
        let helpers = self.helpers_on(host);
        if helpers.is_empty() {
            return Ok(());
        }
        let (login, range, listed) = (self.login(host)?, self.range()?, self.list(host)?);
        for (name, own) in &helpers {
            let Some(Vm { instance, .. }) = helper(&listed, name) else { continue };
            let config = self.config(own, range, plan.ends(host, name)).encode();
            let version = (*instance, Digest::of(&config));
            if lock(&login.applied).configs.get(name) != Some(&version) {
                lock(&login.applied).configs.remove(name);
                self.deliver(host, (name, *instance), &Parcel::Config, &config, false)?;
                lock(&login.applied).configs.insert(name.clone(), version);
            }
        }
        match helper(&listed, &hub()) {
            Some(_) => self.set_transits(host, plan.transits(host)),
            None => Ok(()),
        }
    }

    fn set_transits(&self, host: &Name, all: &[Transit]) -> Result<(), Fault> {
        let login = self.login(host)?;
        if lock(&login.applied).transits.take().as_deref() != Some(all) {
            self.call::<()>(host, Request::Vm(VmOp::Transits(all.to_vec())))?;
        }
        lock(&login.applied).transits = Some(all.to_vec());
        Ok(())
    }

    /// As sd:switch's `configure` reads it. A peer can send only from its own ends' addresses.
    fn config(&self, own: &Helper, range: Ipv4Net, ends: &[End]) -> Bundle {
        let key = |helper: &Helper| TunnelKey(self.secret.derive("tunnel key", &helper.salt.0));
        let (mut crossings, mut peers) = (String::new(), BTreeMap::<_, Vec<_>>::new());
        for End { number, vm, device, addresses: [ours, theirs], peer } in ends {
            let _ = writeln!(crossings, "{number} {vm} {device} {ours} {theirs}");
            peers.entry(peer).or_default().push(theirs.to_string());
        }
        let mut wg =
            format!("[Interface]\nPrivateKey = {}\nListenPort = {PORT}\n", key(own).secret());
        for ((host, name), addresses) in peers {
            let Some(peer) = self.helpers_on(host).remove(name) else { continue };
            let (key, ip, addresses) = (key(&peer).public(), peer.lease.ip, addresses.join(", "));
            let _ = write!(
                wg,
                "[Peer]\nPublicKey = {key}\nEndpoint = {ip}:{PORT}\nAllowedIPs = {addresses}\n\
                 PersistentKeepalive = 25\n"
            );
        }
        let address = format!("{}/{}", own.lease.ip, range.prefix_len());
        let files = [("address", address), ("crossings", crossings), ("wg.conf", wg)];
        Bundle(files.map(|(name, text)| (name.into(), text.into_bytes())).into())
    }
}
