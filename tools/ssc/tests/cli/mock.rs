//! The host's side of the protocol, with VMs and volumes as plain data.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Instant;

use ssc_crypto::{Digest, Nonce, PublicKey, SecretKey, Signed, tls};
use ssc_proto::front::{self, Udom0Report};
use ssc_proto::spec::{Boot, Measurement, Service, Spec};
use ssc_proto::tenant::{Lease, Request, State, StoreOp, Vm, VmOp};
use ssc_proto::wire::{self, Call, reply};
use ssc_proto::{Cause, DomId, Fault, Name, RequestId, TenantId};

use crate::mock_delegation::Delegated;
use crate::provider::Provider;

pub type Stream = tls::Stream<TcpStream>;

pub struct Host {
    pub provider: Provider,
    pub domb: SecretKey,
    pub udom0: SecretKey,
    pub tenant: Option<PublicKey>,
    /// Whose key TLS expects: that of the latest login.
    pub caller: Option<PublicKey>,
    pub delegated: Delegated,
    pub requests: Vec<RequestId>,
    pub vms: BTreeMap<Name, (Vm, Spec)>,
    pub images: BTreeMap<Digest, Vec<u8>>,
    pub volumes: BTreeMap<Name, (Vec<u8>, Option<Digest>)>,
    pub pieces: BTreeMap<ssc_proto::checkpoint::Piece, Vec<u8>>,
    pub audit: Vec<serde_json::Value>,
    /// Counts the bytes written to open volumes.
    pub written: usize,
    pub log: Vec<u8>,
    pub lies: Lies,
    listed: Instant,
}

#[derive(Default)]
pub struct Lies {
    pub quote_nonce: Option<Nonce>,
    pub report: Option<fn(&mut Udom0Report)>,
    pub measurement: Option<fn(&mut Measurement)>,
    pub signer: Option<SecretKey>,
    pub relay_key: Option<SecretKey>,
    /// Fails a build, or an import that is under way.
    pub fault: Option<Fault>,
    pub cut_export: bool,
    /// Fails each write once `written` is past it.
    pub cut_at: Option<usize>,
}

#[derive(Clone)]
pub struct Mock {
    pub address: String,
    host: Arc<Mutex<Host>>,
}

impl Mock {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (requests, vms, images, volumes, log, lies, caller, delegated) = Default::default();
        let [domb, udom0] = [(); 2].map(|()| SecretKey::generate());
        let (provider, tenant, listed) = (Provider::new(), None, Instant::now());
        let host = Host {
            provider,
            domb,
            udom0,
            tenant,
            caller,
            delegated,
            requests,
            vms,
            images,
            volumes,
            pieces: BTreeMap::new(),
            audit: Vec::new(),
            written: 0,
            log,
            lies,
            listed,
        };
        let address = listener.local_addr().unwrap().to_string();
        let mock = Self { address, host: Arc::new(Mutex::new(host)) };
        let server = mock.clone();
        thread::spawn(move || {
            for socket in listener.incoming() {
                let server = server.clone();
                thread::spawn(move || server.serve(socket.unwrap()));
            }
        });
        mock
    }

    pub fn host(&self) -> MutexGuard<'_, Host> {
        self.host.lock().unwrap()
    }

    fn serve(&self, mut socket: TcpStream) -> Option<()> {
        let call = wire::accept(&mut socket).ok()?;
        let relayed = self.host().front(&mut socket, call);
        let endpoint = relayed.inspect_err(|fault| wire::refuse(&mut socket, fault)).ok()??;
        let mut stream = endpoint.accept(socket).ok()?;
        let Call { id, op, .. } = wire::accept(&mut stream).ok()?;
        self.host().requests.push(id);
        let outcome = match op {
            Request::Vm(VmOp::Console { name }) => self.console(&mut stream, &name),
            Request::Vm(op) => self.host().vm(&mut stream, op),
            Request::Store(StoreOp::Open { name, .. }) => self.open(&mut stream, &name),
            Request::Store(op) => self.host().store(&mut stream, op),
            Request::Pause { name } => self.host().set(&mut stream, &name, State::Paused),
            Request::Unpause { name } => self.host().set(&mut stream, &name, State::Running),
            other => self.host().delegated.serve(&mut stream, other),
        };
        outcome.map_err(|fault| wire::refuse(&mut stream, &fault)).ok()
    }

    /// Greets, then echoes. `%` hangs up, and `!` makes the VM go as well.
    fn console(&self, stream: &mut Stream, name: &Name) -> Result<(), Fault> {
        reply(stream, &())?;
        stream.write_all(b"login: ")?;
        let mut buffer = [0; 4096];
        while let Ok(length @ 1..) = stream.read(&mut buffer) {
            stream.write_all(&buffer[..length])?;
            match buffer[length - 1] {
                b'!' => drop(self.host().vms.remove(name)),
                b'%' => {}
                _ => continue,
            }
            break;
        }
        Ok(())
    }
}

impl Host {
    fn front(
        &mut self,
        socket: &mut TcpStream,
        call: Call<front::Request>,
    ) -> Result<Option<tls::Endpoint>, Fault> {
        self.requests.push(call.id);
        let challenge = Nonce([7; 32]);
        match call.op {
            front::Request::Peer { .. } | front::Request::Errand(_) => unreachable!(),
            front::Request::Quote { nonce } => {
                let nonce = self.lies.quote_nonce.unwrap_or(nonce);
                reply(socket, &self.provider.evidence(nonce, self.domb.public()))?;
            }
            front::Request::Challenge { .. } => reply(socket, &challenge)?,
            front::Request::Open { tenant, administrator, ticket, .. } => {
                if administrator.is_some_and(|key| !self.delegated.admits(&tenant, &key)) {
                    return Err(Fault::new(Cause::BadSignature, "not an administrator"));
                }
                self.caller = administrator.or(Some(tenant));
                let ticket = ticket.verify(&self.caller.unwrap()).unwrap();
                assert_eq!((ticket.domb, ticket.challenge), (self.domb.public(), challenge));
                self.tenant = Some(tenant);
                let (image, tls_key) = (Digest([0; 32]), self.udom0.public());
                let mut report = Udom0Report {
                    nonce: ticket.nonce,
                    dashboard: false,
                    tenant,
                    kernel: image,
                    ramdisk: image,
                    tls_key,
                };
                self.lies.report.inspect(|lie| lie(&mut report));
                reply(socket, &Signed::new(&report, self.signer()))?;
            }
            front::Request::Relay { tenant } => {
                let known = self.tenant.filter(|key| TenantId::from(key) == tenant);
                known.ok_or(Fault::new(Cause::NoUdom0, "no Udom0"))?;
                reply(socket, &())?;
                let key = self.lies.relay_key.as_ref().unwrap_or(&self.udom0);
                return Ok(tls::Endpoint::new(key, self.caller.unwrap()).ok());
            }
            front::Request::Enrol(_) => panic!("a tenant does not enrol"),
        }
        Ok(None)
    }

    fn signer(&self) -> &SecretKey {
        self.lies.signer.as_ref().unwrap_or(&self.domb)
    }

    fn set(&mut self, stream: &mut Stream, name: &Name, state: State) -> Result<(), Fault> {
        self.vms.get_mut(name).ok_or(Fault::new(Cause::NotFound, "no such VM"))?.0.state = state;
        reply(stream, &())
    }

    fn vm(&mut self, stream: &mut Stream, op: VmOp) -> Result<(), Fault> {
        match op {
            VmOp::List => {
                // Every vCPU of a running VM is busy.
                let elapsed = std::mem::replace(&mut self.listed, Instant::now()).elapsed();
                for (vm, _) in self.vms.values_mut().filter(|(vm, _)| vm.state == State::Running) {
                    vm.cpu_seconds += elapsed.as_secs_f64() * f64::from(vm.vcpus);
                }
                reply(stream, &self.vms.values().map(|(vm, _)| vm).collect::<Vec<_>>())
            }
            VmOp::Create { spec, nonce } => {
                self.lies.fault.clone().map_or(spec.check(), Err)?;
                let lease =
                    |vif: &ssc_proto::spec::Vif| Lease { mac: vif.mac, ip: [192, 0, 2, 9].into() };
                let vm = Vm {
                    vtpm: false,
                    name: spec.name.clone(),
                    role: spec.role,
                    agent: matches!(spec.boot, Boot::Service(_)),
                    stock: match &spec.boot {
                        Boot::Service(Service::Stock(name)) => Some(name.clone()),
                        _ => None,
                    },
                    domid: Some(DomId(self.vms.len() as u16 + 3)),
                    state: State::Paused,
                    memory_mib: spec.memory_mib,
                    vcpus: spec.vcpus,
                    cpu_seconds: 0.0,
                    restarts: 0,
                    addresses: spec.vifs.iter().map(lease).collect(),
                    death: None,
                    instance: Some(Nonce::fresh()),
                    disks: spec.disks.clone(),
                    vifs: spec.vifs.clone(),
                };
                let name = spec.name.clone();
                self.vms.insert(name.clone(), (vm, *spec));
                reply(stream, &self.measure(&name, nonce))
            }
            VmOp::Attest { name, nonce } => reply(stream, &self.measure(&name, nonce)),
            VmOp::Log { .. } => {
                reply(stream, &())?;
                Ok(wire::write_frame(stream, &self.log)?)
            }
            VmOp::Destroy { name } => {
                self.vms.remove(&name);
                self.delegated.grants.retain(|grant| grant.sd != name && grant.vm != name);
                reply(stream, &())
            }
            VmOp::Shutdown { name, wait: true } => self.set(stream, &name, State::Dead),
            VmOp::Shutdown { name, .. } => self.set(stream, &name, State::Stopping),
            VmOp::Reboot { name } => self.set(stream, &name, State::Building),
            VmOp::Logout => reply(stream, &self.vms.is_empty()),
            VmOp::Restore { .. } => Err(Fault::new(Cause::Save, "the mock restores nothing")),
            _ => unreachable!(),
        }
    }

    /// Hashes what was really uploaded, so a wrong key or keystream shows.
    fn measure(&self, name: &Name, nonce: Nonce) -> Signed<Measurement> {
        let (vm, spec) = self.vms[name].clone();
        let hash = |image: &ssc_proto::spec::Image| {
            let mut bytes = self.images[&image.key.cache_name()].clone();
            image.key.keystream().apply(&mut bytes);
            Digest::of(&bytes)
        };
        let (kernel, ramdisk, cmdline) = match &spec.boot {
            Boot::Grub => (Digest::of(b"GRUB"), None, String::new()),
            Boot::Service(service) => {
                let image = match service {
                    Service::Stock(_) => Digest::of(b"stock"),
                    Service::Own(image) => hash(image),
                };
                (Digest::of(b"small kernel"), Some(image), "quiet".into())
            }
            Boot::Kernel { kernel, ramdisk, cmdline } => {
                (hash(kernel), ramdisk.as_ref().map(hash), cmdline.clone())
            }
        };
        let mut measurement = Measurement {
            vtpm: None,
            parkable: spec.parking.is_some(),
            restored: None,
            nonce,
            tenant: TenantId::from(&self.tenant.unwrap()),
            name: vm.name,
            domid: vm.domid.unwrap(),
            memory_mib: spec.memory_mib,
            vcpus: spec.vcpus,
            role: vm.role,
            agent: vm.agent.then(|| Digest::of(b"agent")),
            stock: vm.stock,
            grub: spec.boot == Boot::Grub,
            kernel,
            ramdisk,
            cmdline,
            disks: spec.disks,
            vifs: spec.vifs,
        };
        self.lies.measurement.inspect(|lie| lie(&mut measurement));
        Signed::new(&measurement, self.signer())
    }
}
