//! `admin`: who else may log in as the tenant.

use std::fs::File;
use std::io::Read;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ssc_crypto::{PublicKey, Signed};
use ssc_proto::administrators::{Administrator, Administrators};
use ssc_proto::tenant::Request;
use ssc_proto::{Cause, Name};

use crate::cli::{AdminCommand, Style};
use crate::failure::Failure;
use crate::home::{Home, Logins};
use crate::host::Udom0;
use crate::local::roster::Roster;
use crate::output::{self, notice, say, warning};

const MAX_KEY_FILE: u64 = 4096;

pub fn run(home: &Home, host: Option<&str>, command: AdminCommand) -> Result<()> {
    match command {
        AdminCommand::List(style) => list(home, host, style),
        AdminCommand::Add { name, key } => {
            let key = read_key(&key)?;
            ensure!(key != home.key()?.public(), "that is your own key: give the other person's");
            let digits = || key.to_string()[..8].parse::<Name>().map_err(anyhow::Error::msg);
            let new = Administrator { name: name.map_or_else(digits, Ok)?, key };
            change(home, host, |roster| roster.add(&new))?;
            let (name, own) = (new.name, home.key()?.public());
            say(format_args!("Added {name}, who logs in by `ssc login ADDRESS --tenant {own}`."))
        }
        AdminCommand::Remove { who } => {
            let named =
                |roster: &Roster| roster.list.members.iter().any(|m| m.name.as_str() == who);
            let gone = change(home, host, |roster| {
                let key = if named(roster) { None } else { read_key(&who).ok() };
                roster.remove(|member| member.name.as_str() == who || Some(member.key) == key)
            })?;
            say(format_args!("Removed {}.", gone.name))
        }
    }
}

/// A key as `ssc key public` prints it, or the file that holds one.
pub fn read_key(given: &str) -> Result<PublicKey> {
    given.parse().or_else(|_| {
        let mut bytes = Vec::new();
        let read = File::open(given).and_then(|f| f.take(MAX_KEY_FILE).read_to_end(&mut bytes));
        let text = read.ok().and_then(|_| ssc_xlcfg::plain_text(&bytes)).unwrap_or_default();
        text.trim_start_matches('\u{feff}').parse().map_err(|_| {
            anyhow!(
                "{given} is not a public key, nor a file that holds one: give the 64 digits that \
                 `ssc key public` prints"
            )
        })
    })
}

fn list(home: &Home, host: Option<&str>, style: Style) -> Result<()> {
    let list = match home.session(host)? {
        None => home.load::<Roster>()?.list,
        Some(_) => synchronise(home, &Udom0::resume_unless_revoked(home, host)?)?,
    };
    if style.json {
        return output::json(&list.members);
    }
    let rows = list.members.iter().map(|member| [member.name.to_string(), member.key.to_string()]);
    output::table(["Name", "Key"], rows)
}

/// Stores the change first, so that no host's failure can lose it, and then tells every host.
fn change<R>(
    home: &Home,
    host: Option<&str>,
    edit: impl FnOnce(&mut Roster) -> Result<R>,
) -> Result<R> {
    if let Some(tenant) = home.session(host)?.and_then(|session| session.tenant) {
        bail!("you are an administrator of {tenant}: only that key can change its list");
    }
    let mut sessions = home.load::<Logins>()?.sessions;
    sessions.retain(|_, session| session.tenant.is_none());
    let tell =
        |address: &str| synchronise(home, &Udom0::resume_unless_revoked(home, Some(address))?);
    // Learn of changes made elsewhere. A host that fails now is reported below.
    sessions.keys().for_each(|address| drop(tell(address)));
    let result = home.update(edit)??;

    let mut untold = Vec::new();
    for address in sessions.keys() {
        if let Err(error) = tell(address) {
            warning(format_args!("{address}: {error:#}"));
            untold.push(address.as_str());
        }
    }
    let Roster { list, hosts, .. } = home.load()?;
    for (address, serial) in hosts.iter().filter(|(address, _)| !sessions.contains_key(*address)) {
        if *serial < list.serial {
            warning(format_args!("{address} keeps its older list until `ssc login {address}`"));
        }
    }
    if sessions.is_empty() {
        notice("you are not logged in: this takes effect on each host at your next login there");
    }
    if !untold.is_empty() {
        let text = format!(
            "the change is stored, but is NOT yet in force at {}\nRun `ssc login` there, or \
             `ssc logout` for a host that is gone.",
            untold.join(", ")
        );
        bail!(Failure::new(Cause::Unreachable, text));
    }
    Ok(result)
}

/// Brings the host's list and the tenant's own into line, and returns the one in force.
pub fn synchronise(home: &Home, udom0: &Udom0) -> Result<Administrators> {
    // Look before offering, since an offer can overwrite a removal made on another machine.
    let theirs = exchange(udom0, None)?;
    if udom0.session.tenant.is_some() {
        return Ok(theirs);
    }
    let (news, ours) =
        home.update(|roster: &mut Roster| (roster.meet(&theirs), roster.list.clone()))?;
    news?.iter().for_each(warning);
    if ours != theirs && exchange(udom0, Some(Signed::new(&ours, &udom0.key)))? != ours {
        bail!(Failure::distrust(
            "the host did not take your list of administrators\nUnless another of your machines \
             has just changed it, do not use this host; tell the provider."
        ));
    }
    if ours.serial > 0 {
        home.update(|roster: &mut Roster| roster.hosts.insert(udom0.address.clone(), ours.serial))?;
    }
    Ok(ours)
}

/// A host that has no list has the empty one, of serial 0.
fn exchange(udom0: &Udom0, offer: Option<Signed<Administrators>>) -> Result<Administrators> {
    let reply: Option<Signed<Administrators>> = udom0.call(Request::Administrators(offer))?;
    let list = reply.map(|signed| signed.verify(&udom0.tenant_key())).transpose();
    let refuse =
        |why| Failure::distrust(format!("{why}\nDo not use this host; tell the provider."));
    Ok(list.map_err(refuse).context("the host's list is not the tenant's")?.unwrap_or_default())
}
