//! Who may connect: the tenant, the administrators that it lists, and its dashboard.

use std::io;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, Weak};

use ssc_crypto::{PublicKey, Signed};
use ssc_init::lock;
use ssc_proto::administrators::Administrators;
use ssc_proto::{Cause, Fault};

pub struct Callers {
    tenant: PublicKey,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    list: Administrators,
    dashboard: Option<PublicKey>,
    connections: Vec<(PublicKey, Weak<UnixStream>)>,
}

impl Callers {
    pub fn new(tenant: PublicKey) -> Self {
        Self { tenant, state: Mutex::default() }
    }

    fn keys_in(&self, state: &State) -> Vec<PublicKey> {
        let listed = state.list.members.iter().map(|member| member.key);
        listed.chain(state.dashboard).chain([self.tenant]).collect()
    }

    pub fn keys(&self) -> Vec<PublicKey> {
        self.keys_in(&lock(&self.state))
    }

    /// While the result is kept, the caller's removal cuts its connection.
    pub fn admit(&self, key: PublicKey, socket: &UnixStream) -> io::Result<Arc<UnixStream>> {
        let (mut state, socket) = (lock(&self.state), Arc::new(socket.try_clone()?));
        // The list may have changed during the handshake.
        if !self.keys_in(&state).contains(&key) {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        state.connections.retain(|(_, socket)| socket.strong_count() > 0);
        state.connections.push((key, Arc::downgrade(&socket)));
        Ok(socket)
    }

    pub fn adopt(&self, signed: Option<&Signed<Administrators>>) -> Result<(), Fault> {
        let list = signed.map(|signed| signed.verify(&self.tenant)).transpose();
        let list = list.map_err(|error| Fault::new(Cause::BadSignature, error))?;
        let mut state = lock(&self.state);
        if let Some(list) = list.filter(|list| list.serial >= state.list.serial) {
            state.list = list;
        }
        self.cut_removed(&state);
        Ok(())
    }

    pub fn adopt_dashboard(&self, key: PublicKey) {
        let mut state = lock(&self.state);
        state.dashboard = Some(key);
        self.cut_removed(&state);
    }

    fn cut_removed(&self, state: &State) {
        let keys = self.keys_in(state);
        let removed = state.connections.iter().filter(|(key, _)| !keys.contains(key));
        for socket in removed.filter_map(|(_, socket)| socket.upgrade()) {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}
