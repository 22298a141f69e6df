//! `login` and `logout`.
//!
//! Each step vouches for the key of the next: the provider for the TPM's, the TPM for domB's, and
//! domB for the TLS key of the tenant's Udom0. Nothing is stored until the last has been used.

use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use ssc_attest::{AttestedHost, Evidence, Refusal, Trust};
use ssc_crypto::{Digest, Nonce, PublicKey, SecretKey, Signed};
use ssc_proto::administrators::Administrators;
use ssc_proto::front::{Request, Ticket, Udom0Report};
use ssc_proto::tenant::{self, VmOp};
use ssc_proto::{Cause, TenantId};

use super::admin;
use crate::failure::Failure;
use crate::home::{Home, Logins, Session};
use crate::host::{Udom0, ask};
use crate::local::roster::names;
use crate::output::{field, say, warning};
use crate::{cloud, encrypted, furnish};

const NOT_LISTED: &str = "The tenant must have run `ssc admin add` with your key, and must itself \
    have logged in since the host booted.";

pub fn login(
    home: &Home,
    address: Option<&str>,
    tenant: Option<&str>,
    accept_rollback: bool,
) -> Result<()> {
    let default = std::env::var("SSC_ADDRESS").ok().filter(|address| !address.is_empty());
    let address = address.or(default.as_deref());
    let tenant = match (tenant, address) {
        (Some(tenant), _) => Some(admin::read_key(tenant)?),
        (None, None) => home.load::<Logins>()?.latest_tenant,
        (None, Some(_)) => None,
    };
    let address = home.address(address)?.context("no host is named: run `ssc login ADDRESS`")?;
    let (udom0, administrators) = match establish(home, &address, tenant, accept_rollback) {
        Ok(established) => established,
        Err(error) => {
            home.forget_session(&address)?;
            return Err(error.context(format!("cannot log in to {address}")));
        }
    };
    home.update(|logins: &mut Logins| {
        logins.sessions.insert(address.clone(), udom0.session.clone());
        logins.latest = Some(address.clone());
        logins.latest_tenant = udom0.session.tenant;
    })?;
    furnish::restock(&udom0)?;
    show(&udom0.session)?;
    if !administrators.members.is_empty() {
        field("Admins", names(administrators.members.iter()))?;
    }
    match udom0.session.tenant {
        Some(tenant) => {
            say(format_args!("Logged in to {address} as an administrator of {tenant}."))
        }
        None => say(format_args!("Logged in to {address}.")),
    }
}

/// Logs in again as before. Another host at the same address is not given this one's work.
pub fn renew(old: &Udom0) -> Result<Udom0> {
    let (new, _) = establish(&old.home, &old.address, old.session.tenant, false)?;
    if new.site() != old.site()
        || new.session.dashboard.is_some() != old.session.dashboard.is_some()
    {
        let text = format!("{} is now the host {}", old.address, new.session.host.host);
        bail!(Failure::distrust(text));
    }
    adopt(new)
}

/// Logs in to another host, to which no other command goes unasked.
pub fn enter(home: &Home, address: &str, tenant: Option<PublicKey>) -> Result<Udom0> {
    let (new, _) = establish(home, address, tenant, false)?;
    ensure!(new.session.dashboard.is_none(), "{address} is a dashboard's host, and runs no VMs");
    adopt(new)
}

fn adopt(new: Udom0) -> Result<Udom0> {
    new.home.update(|logins: &mut Logins| {
        logins.sessions.insert(new.address.clone(), new.session.clone());
    })?;
    furnish::restock(&new).map(|()| new)
}

pub fn show(session: &Session) -> Result<()> {
    say(&session.host)?;
    let whose = if session.tenant.is_some() { "the tenant's" } else { "your" };
    let (key, is_cloud) = (session.tls_key, session.dashboard.is_some());
    let what = if is_cloud { "Dashboard" } else { "Udom0" };
    field(what, format_args!("TLS key {key}, attested by domB for {whose} key"))?;
    if is_cloud {
        field("Cloud", "the dashboard attests each host before it runs a VM there")
    } else {
        Ok(())
    }
}

fn establish(
    home: &Home,
    address: &str,
    tenant: Option<PublicKey>,
    accept_rollback: bool,
) -> Result<(Udom0, Administrators)> {
    let key = home.key()?;
    let host = attest_host(home, address)?;
    let tenant = tenant.filter(|tenant| *tenant != key.public());
    let report =
        open_udom0(address, &key, tenant, &host).map_err(|failure| match failure.cause {
            Some(Cause::BadSignature) if tenant.is_some() => failure.with_advice(NOT_LISTED),
            _ => failure,
        })?;
    let dashboard = report.dashboard.then_some(Digest([0; 32]));
    let session = Session { host, tls_key: report.tls_key, tenant, dashboard };
    let mut udom0 = Udom0 { home: home.clone(), address: address.into(), session, key };
    let administrators = admin::synchronise(home, &udom0)?;
    if report.dashboard {
        cloud::unlock(&mut udom0, accept_rollback)?;
    } else {
        cloud::check_never_was(&udom0, accept_rollback)?;
    }
    Ok((udom0, administrators))
}

pub fn attest_host(home: &Home, address: &str) -> Result<AttestedHost> {
    if home.load::<Trust>()?.is_empty() {
        bail!(Refusal::NoTrustRoot);
    }
    let nonce = Nonce::fresh();
    let evidence: Evidence = ask(address, &Request::Quote { nonce })?;
    let verify = |trust: &mut Trust| trust.verify(&evidence, &nonce, SystemTime::now());
    Ok(home.update(verify)?.map_err(Failure::distrust)?)
}

fn open_udom0(
    address: &str,
    key: &SecretKey,
    on_behalf_of: Option<PublicKey>,
    host: &AttestedHost,
) -> Result<Udom0Report, Failure> {
    let (tenant, nonce) = (on_behalf_of.unwrap_or(key.public()), Nonce::fresh());
    let administrator = on_behalf_of.map(|_| key.public());
    let challenge = ask(address, &Request::Challenge { tenant: TenantId::from(&tenant) })?;
    let asked = Ticket { domb: host.domb_key, challenge, nonce };
    let ticket = Signed::new(&asked, key);
    let report = ask(address, &Request::Open { tenant, administrator, ticket, mandate: None })?;
    (asked.honoured(&report, tenant)).map_err(|why| {
        Failure::distrust(format!("{why}\nDo not use this host; tell the provider."))
    })
}

pub fn logout(home: &Home, host: Option<&str>) -> Result<()> {
    let udom0 = Udom0::resume(home, host)?;
    let address = &udom0.address;
    if let Err(error) = encrypted::record(&udom0).and_then(|_| cloud::record(&udom0)) {
        warning(format_args!("{error:#}"));
    }
    home.forget_session(address)?;
    let remains = match udom0.call(tenant::Request::Vm(VmOp::Logout)) {
        Ok(true) if udom0.session.dashboard.is_some() => {
            "Your dashboard has stopped, as no VM is running."
        }
        Ok(true) => "Your Udom0 has stopped, as no VM is running.",
        Ok(false) => "Your VMs keep running.",
        Err(Failure { cause: Some(Cause::NoUdom0), .. }) => "Your Udom0 had stopped already.",
        Err(failure) => {
            return Err(failure).context("the login is forgotten, but your Udom0 was not told");
        }
    };
    say(format_args!("Logged out of {address}. {remains}"))
}
