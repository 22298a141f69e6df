//! `ssc`, the tenant's tool.
//!
//! [`local`] reads the tenant's own files and [`home`] keeps its state. [`host`] is the only way to
//! the network, and [`output`] the only way by which a host's words reach the screen, apart from
//! the console.

mod cli;
mod cloud;
mod commands;
mod encrypted;
mod failure;
mod furnish;
mod home;
mod host;
mod local;
mod output;

use std::process::ExitCode;

use anyhow::Result;
use ssc_proto::tenant::{Request, VmOp};

use cli::{Cli, Command, ProgramCommand, SaveCommand, SdCommand, TrustCommand};
use commands::{
    admin, alerts, apply, attest, audit, check, checkpoint, console, create, delete, dump, graph,
    identity, key, list, login, migrate, mtsd, restore, rights, save, sd, top, vm, volume, web,
};
use home::Home;
use host::Udom0;

fn main() -> ExitCode {
    run(ssc_manual::parse()).unwrap_or_else(|error| {
        output::error(&error);
        ExitCode::FAILURE
    })
}

fn run(Cli { host, command }: Cli) -> Result<ExitCode> {
    let home = Home::locate;
    let host = host.as_deref().filter(|host| !host.is_empty());
    let udom0 = || Udom0::resume_unless_revoked(&home()?, host);
    let outcome = match command {
        Command::Init => identity::init(&home()?),
        Command::Key(command) => key::run(&home()?, udom0, command),
        Command::Trust(TrustCommand::Add { file }) => identity::add_trust(&home()?, &file),
        Command::Trust(TrustCommand::List(style)) => identity::list_trust(&home()?, style),
        Command::Login { address, tenant, accept_rollback } => {
            login::login(&home()?, address.as_deref().or(host), tenant.as_deref(), accept_rollback)
        }
        Command::Logout => login::logout(&home()?, host),
        Command::Attest { vm, ek, style } => {
            attest::attest(&home()?, &udom0()?, vm, ek.as_deref(), style)
        }
        Command::Info(style) => list::info(&udom0()?, style),
        Command::Check { config, style } => check::check(&config, style),
        Command::Create { config, console, paused, linger } => {
            let plan = check::plan(&config)?;
            let udom0 = udom0()?;
            create::create(&udom0, &plan, paused)?;
            if console { console::attach(&udom0, plan.config.name, linger) } else { Ok(()) }
        }
        Command::Program(ProgramCommand::Apply { file, dry_run, watch }) => {
            let deployment = check::deployment(&file)?;
            if watch {
                apply::watch(udom0()?, &deployment)
            } else {
                apply::apply(&udom0()?, &deployment, dry_run)
            }
        }
        Command::Program(ProgramCommand::Delete { file, now }) => {
            delete::delete(&udom0()?, &file, now)
        }
        Command::Program(ProgramCommand::Graph { file, format, output }) => {
            graph::graph(&file, format, output.as_deref())
        }
        Command::List { vm, all, style } => list::list(&udom0()?, vm, all, style),
        Command::Console { target, linger } => {
            let udom0 = udom0()?;
            console::attach(&udom0, vm::resolve(&udom0, target.vm)?, linger)
        }
        Command::Dmesg(target) => vm::dmesg(&udom0()?, target.vm),
        Command::Pause(target) => vm::order(&udom0()?, target.vm, |name| Request::Pause { name }),
        Command::Unpause { target, unmonitored } => vm::unpause(&udom0()?, target.vm, unmonitored),
        Command::Shutdown { target, wait } => {
            vm::stop(&udom0()?, target.vm, |name| VmOp::Shutdown { name, wait })
        }
        Command::Reboot(target) => {
            vm::order(&udom0()?, target.vm, |name| Request::Vm(VmOp::Reboot { name }))
        }
        Command::Destroy { target, force } => vm::destroy(&udom0()?, target.vm, force),
        Command::Volume(command) => volume::run(&udom0()?, command),
        Command::Top(style) => top::top(&udom0()?, style),
        Command::DumpCore { target, file, replace } => {
            dump::dump_core(&udom0()?, target.vm, &file, replace)
        }
        Command::Save(SaveCommand::Save { target, file, keep_running, replace }) => {
            save::save(&udom0()?, target.vm, &file, keep_running, replace)
        }
        Command::Save(SaveCommand::Restore(asked)) => restore::restore(&udom0()?, &asked),
        Command::Save(SaveCommand::Verify { file, style }) => {
            save::verify(&home()?, udom0, &file, style)
        }
        Command::Save(SaveCommand::Checkpoint(command)) => checkpoint::run(&udom0()?, command),
        Command::Save(SaveCommand::Migrate(asked)) => migrate::migrate(&home()?, host, &asked),
        Command::Grant { pair, rights } => rights::grant(&udom0()?, pair, &rights),
        Command::Revoke { pair, rights } => rights::revoke(&udom0()?, pair, &rights),
        Command::Grants(style) => rights::list(&udom0()?, style),
        Command::Sd(SdCommand::List(style)) => sd::list(&udom0()?, style),
        Command::Sd(SdCommand::Call { sd, words }) => return sd::call(&udom0()?, sd, words),
        Command::Sd(SdCommand::Configure { sd, path }) => sd::configure(&udom0()?, &sd, &path),
        Command::Sd(SdCommand::Build { folder, output }) => sd::build(&folder, output),
        Command::Sd(SdCommand::Hash { sources, output }) => sd::hash(&sources, &output),
        Command::Alerts { follow, since, style } => {
            alerts::alerts(&home()?, &udom0()?, since, follow, style)
        }
        Command::Audit(style) => audit::audit(&udom0()?, style),
        Command::Web { files, port } => web::web(udom0()?, files, port.unwrap_or(0)),
        Command::Mtsd(command) => mtsd::run(&home()?, udom0, command),
        Command::Admin(command) => admin::run(&home()?, host, command),
    };
    outcome.map(|()| ExitCode::SUCCESS)
}
