//! A link's nodes in xenstore. Each end can write its own, and read the other's.

use std::io;

use ssc_xen::Access;

use super::route::{Link, Route};
use crate::host::Host;
use crate::xenstore::{furnish, home};

const INITIALISING: &str = "1";
const MAX_FRONTEND_NODES: usize = 256;

fn front(route: &Route, link: &Link) -> String {
    format!("{}/device/{}/{}", home(link.front.domid.0), route.bus(), link.front.number)
}

fn backends(route: &Route, link: &Link, folder: &str) -> String {
    format!("{}/{folder}/{}/{}", home(link.back), route.bus(), link.front.domid)
}

fn in_sd(link: &Link, folder: &str) -> Option<String> {
    link.slot.map(|slot| format!("{}/{folder}/{slot}", home(link.back)))
}

fn in_hub(link: &Link) -> Option<String> {
    link.entry.map(|slot| format!("{}/{}/{slot}", home(link.front.domid.0), ssc_init::PIPES_NODE))
}

/// Makes the backend and, unless it has outlived an earlier backend, the frontend.
pub fn make(host: &Host, route: &Route, link: &Link, serial: u64) -> io::Result<()> {
    let (near, far) = (link.front.domid.0, link.back);
    let front = front(route, link);
    let back = format!("{}/{}", backends(route, link, "backend"), link.front.number);
    let [mut front_nodes, mut back_nodes] = route.nodes(link);
    back_nodes.extend([("frontend", front.clone()), ("frontend-id", near.to_string())]);
    back_nodes.push(("online", "1".into()));
    let mut states = vec![format!("{back}/state")];
    if link.front_made {
        // xenstored takes a domid in an access list to mean the domain that had it then.
        let_read(host, &front, near, far);
        back_nodes.push(("successor", "1".into()));
    } else {
        front_nodes.extend([("backend", back.clone()), ("backend-id", far.to_string())]);
        // This has the frontend bounce its I/O, so that a granted page holds nothing else.
        front_nodes.push(("trusted", "0".into()));
        furnish(host, &front, Access { owner: near, reader: Some(far) }, &front_nodes)?;
        states.push(format!("{front}/state"));
    }
    furnish(host, &back, Access { owner: far, reader: Some(near) }, &back_nodes)?;
    // Each end starts when it sees its own state, and gives up or stalls if the other has none.
    host.store.write_together(&states, INITIALISING)?;
    let far = in_sd(link, ssc_init::PIPES_NODE).zip(route.pipe(link, serial));
    let near = in_hub(link).filter(|_| !link.front_made).zip(route.entry(link, serial));
    let mut pipes = far.into_iter().chain(near);
    pipes.try_for_each(|(node, pipe)| host.store.write(&node, &serde_json::to_string(&pipe)?))
}

/// The owner may add or remove nodes, to its own cost.
fn let_read(host: &Host, top: &str, owner: u16, reader: u16) {
    let mut paths = vec![top.to_string()];
    for _ in 0..MAX_FRONTEND_NODES {
        let Some(path) = paths.pop() else { break };
        if host.store.set_readers(&path, owner, &[reader]).is_ok() {
            let children = host.store.list(&path).unwrap_or_default();
            paths.extend(children.iter().map(|child| format!("{path}/{child}")));
        }
    }
}

/// Linux's backends go when their nodes do.
pub fn remove_backend(host: &Host, route: &Route, link: &Link) {
    in_sd(link, ssc_init::PIPES_NODE).map(|node| host.store.remove(&node));
    for folder in ["backend", "error/backend"].map(|folder| backends(route, link, folder)) {
        let _ = host.store.remove(&format!("{folder}/{}", link.front.number));
        if host.store.list(&folder).is_ok_and(|others| others.is_empty()) {
            let _ = host.store.remove(&folder);
        }
    }
}

pub fn remove_frontend(host: &Host, route: &Route, link: &Link) {
    in_hub(link).map(|node| host.store.remove(&node));
    let _ = host.store.remove(&front(route, link));
    let (home, number) = (home(link.front.domid.0), link.front.number);
    let _ = host.store.remove(&format!("{home}/error/device/{}/{number}", route.bus()));
}

/// Whether the SD at a link's far end says that it is still using the device.
pub fn is_held(host: &Host, link: &Link) -> bool {
    in_sd(link, ssc_init::HELD_NODE)
        .is_some_and(|node| host.store.read(&node).is_ok_and(|held| held.is_some()))
}
