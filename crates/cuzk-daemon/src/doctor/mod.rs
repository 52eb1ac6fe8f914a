//! `doctor`: checks what a start and the first requests would need, and says what to fix.

mod cards;
mod host;
mod keys;
mod proofs;
mod report;

use std::sync::Arc;

use anyhow::Result;
use bytesize::ByteSize;
use cuzk_filecoin::internal::{Front, KeyPart, present_circuits};
use cuzk_filecoin::{Budget, Config, Service};
use tokio::runtime::Runtime;

use crate::running;
use crate::settings::Settings;
use report::Report;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Also prove each circuit on each card, ask the stock verifier, and say what the host can do
    #[arg(long)]
    pub(crate) prove: bool,
    /// Print the report as JSON, for a bug report or a script
    #[arg(long)]
    json: bool,
    /// What this host is in its fleet [default: a worker if it has a .params file, and otherwise a front]
    #[arg(long)]
    role: Option<Role>,
}

impl Arguments {
    pub(crate) fn of_setup(is_front: bool) -> Self {
        // A front cannot prove before it has workers.
        Self { prove: !is_front, json: false, role: is_front.then_some(Role::Front) }
    }
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Role {
    #[value(skip)]
    Daemon,
    Front,
    Worker,
}

pub(crate) fn run(settings: Settings, arguments: &Arguments) -> Result<()> {
    let warnings = settings.warnings();
    let Settings { config, server, fleet, .. } = settings;
    let mut findings = Report::new(arguments.json);
    let report = &mut findings;
    let has_no_proving_key =
        || present_circuits(&config, KeyPart::Proving).is_ok_and(|all| all.is_empty());
    let role = arguments.role.unwrap_or_else(|| match fleet {
        None => Role::Daemon,
        Some(_) if has_no_proving_key() => Role::Front,
        Some(_) => Role::Worker,
    });
    let role_name = match role {
        Role::Daemon => "daemon",
        Role::Front => "front",
        Role::Worker => "worker",
    };
    warnings.iter().for_each(|warning| report.note("settings", warning));
    host::state_dir(report, &config.state_dir);
    let budget = Budget::of(&config);
    report.ok(
        "memory",
        format!("the budget is {}, set by {}", ByteSize(budget.bytes), budget.source),
    );
    if role != Role::Worker {
        [&server.listen].into_iter().chain(&server.http).for_each(|one| host::address(report, one));
    }
    let runtime = Runtime::new()?;
    let dispatcher = match role {
        Role::Daemon => None,
        Role::Front | Role::Worker => {
            report.ok("role", format!("this host is checked as a fleet's {role_name}"));
            runtime.block_on(host::fleet(report, fleet))
        }
    };

    if role == Role::Front {
        let sound = keys::of_front(report, &config, &server.preload);
        if let Some(dispatcher) = dispatcher.map(Arc::new) {
            let served = keys::taken_by_workers(report, &sound, &dispatcher);
            if arguments.prove {
                proofs::through_fleet(report, &Front::start(config, dispatcher)?, &served);
            }
        }
    } else {
        let service = start(report, &config);
        let sound = keys::of_prover(report, &config, &server.preload, service.as_ref());
        if let Some(service) = service.filter(|_| arguments.prove) {
            match running::is_daemon_running(&config.state_dir) {
                // Proofs beside its own could take the memory that a PoSt needs.
                true => report.note("proofs", "none is made beside a running daemon; `cuzk-daemon self-test` proves through it"),
                false => proofs::on_each_device(report, &service, &sound, &server.preload),
            }
        }
    }
    findings.finish(role_name)
}

/// A service on the devices that work.
fn start(report: &mut Report, config: &Config) -> Option<Service> {
    let mut config = config.clone();
    config.devices = cards::working(report, &config)?;
    let advice = "Check this user's limits on threads and memory.";
    Service::start(config).map_err(|error| report.fail("start", error, advice)).ok()
}
