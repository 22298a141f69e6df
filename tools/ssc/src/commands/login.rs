//! `login` and `logout`.
//!
//! Each step vouches for the key of the next: the provider for the TPM's, the TPM for domB's, and
//! domB for the TLS key of the tenant's Udom0. Nothing is stored until the last has been used.

use std::time::SystemTime;

use anyhow::{Context, Result, bail};
use ssc_attest::{AttestedHost, Evidence, Refusal, Trust};
use ssc_crypto::{Nonce, PublicKey, SecretKey, Signed};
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
use crate::{encrypted, furnish};

const NOT_LISTED: &str = "The tenant must have run `ssc admin add` with your key, and must itself \
    have logged in since the host booted.";

pub fn login(home: &Home, address: Option<&str>, tenant: Option<&str>) -> Result<()> {
    let default = std::env::var("SSC_ADDRESS").ok().filter(|address| !address.is_empty());
    let address = address.or(default.as_deref());
    let tenant = match (tenant, address) {
        (Some(tenant), _) => Some(admin::read_key(tenant)?),
        (None, None) => home.load::<Logins>()?.latest_tenant,
        (None, Some(_)) => None,
    };
    let address = home.address(address)?.context("no host is named: run `ssc login ADDRESS`")?;
    let (udom0, administrators) = match establish(home, &address, tenant) {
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
    let (new, _) = establish(&old.home, &old.address, old.session.tenant)?;
    if new.site() != old.site() {
        let text = format!("{} is now the host {}", old.address, new.session.host.host);
        bail!(Failure::distrust(text));
    }
    adopt(new)
}

/// Logs in to another host, to which no other command goes unasked.
pub fn enter(home: &Home, address: &str, tenant: Option<PublicKey>) -> Result<Udom0> {
    adopt(establish(home, address, tenant)?.0)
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
    field("Udom0", format_args!("TLS key {}, attested by domB for {whose} key", session.tls_key))
}

fn establish(
    home: &Home,
    address: &str,
    tenant: Option<PublicKey>,
) -> Result<(Udom0, Administrators)> {
    let key = home.key()?;
    let host = attest_host(home, address)?;
    let tenant = tenant.filter(|tenant| *tenant != key.public());
    let report =
        open_udom0(address, &key, tenant, &host).map_err(|failure| match failure.cause {
            Some(Cause::BadSignature) if tenant.is_some() => failure.with_advice(NOT_LISTED),
            _ => failure,
        })?;
    let session = Session { host, tls_key: report.tls_key, tenant };
    let udom0 = Udom0 { home: home.clone(), address: address.into(), session, key };
    let administrators = admin::synchronise(home, &udom0)?;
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
    let ticket = Signed::new(&Ticket { domb: host.domb_key, challenge, nonce }, key);
    let report: Signed<Udom0Report> =
        ask(address, &Request::Open { tenant, administrator, ticket })?;

    let refuse =
        |why: String| Failure::distrust(format!("{why}\nDo not use this host; tell the provider."));
    let report = (report.verify(&host.domb_key))
        .map_err(|error| refuse(format!("{error}, which is the attested domB's")))?;
    if report.nonce != nonce {
        return Err(refuse("domB's report on Udom0 is replayed: it has another nonce".into()));
    }
    if report.tenant != tenant {
        return Err(refuse(format!("the Udom0 belongs to another key, {}", report.tenant)));
    }
    Ok(report)
}

pub fn logout(home: &Home, host: Option<&str>) -> Result<()> {
    let udom0 = Udom0::resume(home, host)?;
    let address = &udom0.address;
    if let Err(error) = encrypted::record(&udom0) {
        warning(format_args!("{error:#}"));
    }
    home.forget_session(address)?;
    let remains = match udom0.call(tenant::Request::Vm(VmOp::Logout)) {
        Ok(true) => "Your Udom0 has stopped, as no VM is running.",
        Ok(false) => "Your VMs keep running.",
        Err(Failure { cause: Some(Cause::NoUdom0), .. }) => "Your Udom0 had stopped already.",
        Err(failure) => {
            return Err(failure).context("the login is forgotten, but your Udom0 was not told");
        }
    };
    say(format_args!("Logged out of {address}. {remains}"))
}
