//! `check` under full proof: the escrows against their contracts' storage. That also catches what
//! has no event, such as a frozen escrow, and what happened in ledgers that the node has lost.

use std::{collections::BTreeSet, time::Duration};

use serde::Serialize;
use tokio::time::Instant;

use super::{
    rules::DiscrepancyState,
    service::{Comparison, MAX_STANDING, PAGE_SIZE, Reach, Search, WorkError, unread_fundings},
    stellar::Chain,
    store::{ChainStore, NumberCursor},
};
use crate::{
    domain::{Discrepancy, DiscrepancyKind, Escrow, Id},
    store::{
        Level, Line, Sample, counted,
        driver::{Database, Reconnecting, Runner},
    },
};

const PAGE_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_LISTED: usize = 10_000;
const MAX_EXPLAINED: usize = 100;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ChainReport {
    pub compared: u64,
    /// In state, amount or token, or absent from the contract.
    pub differing: Sample,
    pub without_on_chain_id: Sample,
    /// Those among them that hold money, and that fit no record in their contract, or not one
    /// alone.
    pub untied: Sample,
    /// Those among the untied that fit one record alone, and whose issuer nobody names.
    pub lacking_issuer: Sample,
    /// What is wrong with the first of those that differ.
    pub differences: Vec<String>,
    pub shortfalls: Vec<String>,
    /// Those that nobody has acknowledged.
    pub surpluses: Vec<String>,
    /// These hold money that the contract will pay to somebody other than the delivery's driver.
    pub wrong_payees: Sample,
    /// Unsettled, in a contract that is not one of `STELLAR_CONTRACT_IDS`.
    pub in_unlisted_contract: Sample,
    /// The numbers of fundings that the follower has yet to read, and that no escrow records.
    pub unrecorded_fundings: Sample,
    pub open_discrepancies: Sample,
    /// Why the comparison stopped early.
    pub error: Option<String>,
}

impl ChainReport {
    pub async fn run(db: &Database, chain: &Chain) -> Self {
        let store = ChainStore::new(&Runner::new(Reconnecting::new(db.clone())));
        let mut comparison = Comparison::new(&store, chain);
        let mut report = Self::default();

        if let Err(error) = report.fill(&store, chain, &mut comparison).await {
            report.error = Some(error.to_string());
        }

        report.compared = comparison.compared;
        report
    }

    async fn fill(
        &mut self,
        store: &ChainStore,
        chain: &Chain,
        comparison: &mut Comparison<'_>,
    ) -> Result<(), WorkError> {
        self.compare_all_escrows(store, chain, comparison).await?;
        for contract in &chain.config.contracts {
            comparison
                .add_numbers(NumberCursor::start(contract), usize::MAX)
                .await?;
        }

        let deadline = Instant::now() + PAGE_TIMEOUT;
        let standing = store.discrepancies.standing(MAX_STANDING, deadline).await?;
        for finding in comparison.findings(&standing).await? {
            if !standing.iter().any(|old| old.covers(&finding)) {
                self.add_finding(finding);
            }
        }

        for contract in &chain.config.contracts {
            self.add_untied(&Search::new(store, chain, contract))
                .await?;
        }

        // Read the unread fundings before the discrepancies, so that a funding which the follower
        // reads meanwhile shows in at least one.
        for contract in &chain.config.contracts {
            for funding in unread_fundings(store, chain, contract).await? {
                self.unrecorded_fundings
                    .add_up_to(MAX_LISTED, funding.on_chain_id);
            }
        }
        self.add_open_discrepancies(store).await
    }

    async fn add_untied(&mut self, search: &Search<'_>) -> Result<(), WorkError> {
        let escrows = search.awaiting_number().await?;
        let held = escrows.iter().filter(|escrow| escrow.is_held());
        let mut untied: BTreeSet<Id> = held.map(|escrow| escrow.id).collect();

        let result = search.run(escrows, Reach::WholeContract).await?;
        for (escrow, _) in result.ties {
            untied.remove(&escrow.id);
        }
        for id in result.lacking_issuer {
            if untied.contains(&id) {
                self.lacking_issuer.add_up_to(MAX_LISTED, id);
            }
        }
        for id in untied {
            self.untied.add_up_to(MAX_LISTED, id);
        }
        Ok(())
    }

    async fn compare_all_escrows(
        &mut self,
        store: &ChainStore,
        chain: &Chain,
        comparison: &mut Comparison<'_>,
    ) -> Result<(), WorkError> {
        let mut cursor = None;

        loop {
            let page = store
                .chain_escrows
                .scan(None, cursor, PAGE_SIZE, Instant::now() + PAGE_TIMEOUT)
                .await?;

            for escrow in &page.escrows {
                self.note_if_incomparable(chain, escrow);
            }
            comparison.add(&page.escrows).await?;
            comparison.add_unreadable(&page.unreadable).await?;

            cursor = page.next;
            if cursor.is_none() {
                return Ok(());
            }
        }
    }

    /// A funded escrow can be compared only if its contract is listed and it has a number there.
    fn note_if_incomparable(&mut self, chain: &Chain, escrow: &Escrow) {
        if !escrow.is_funded() {
            return;
        }

        let contract = chain.config.contract_of(escrow);
        let is_listed = contract.is_some_and(|contract| chain.config.lists(contract));
        if is_listed && escrow.on_chain_id.is_none() {
            self.without_on_chain_id.add(escrow.id);
        } else if !is_listed && escrow.state.is_held() {
            self.in_unlisted_contract.add(escrow.id);
        }
    }

    fn add_finding(&mut self, finding: Discrepancy) {
        let contract = finding.contract_id.as_deref().unwrap_or_default();
        if finding.is(DiscrepancyKind::ContractShortfall) {
            return self
                .shortfalls
                .push(format!("{contract}: {}", finding.detail));
        }
        if finding.is(DiscrepancyKind::ContractSurplus) {
            return self
                .surpluses
                .push(format!("{contract}: {}", finding.detail));
        }

        let name = match finding.escrow_id {
            Some(id) => id.to_string(),
            None => format!("number {}", finding.on_chain_id.unwrap_or_default()),
        };
        if finding.kind == <&str>::from(DiscrepancyKind::WrongPayee) {
            self.wrong_payees.add_up_to(MAX_LISTED, name);
            return;
        }
        self.differing.add_up_to(MAX_LISTED, name);

        if self.differences.len() < MAX_EXPLAINED {
            self.differences.push(finding.detail);
        }
    }

    async fn add_open_discrepancies(&mut self, store: &ChainStore) -> Result<(), WorkError> {
        let deadline = Instant::now() + PAGE_TIMEOUT;

        let page = store
            .discrepancies
            .page(DiscrepancyState::Open, None, MAX_EXPLAINED as u16, deadline)
            .await?;
        for discrepancy in page {
            self.open_discrepancies
                .add_up_to(MAX_EXPLAINED, discrepancy.subject.kind);
        }

        self.open_discrepancies.count = store.discrepancies.count_open(None, deadline).await?;
        Ok(())
    }
}

fn compared_line(report: &ChainReport) -> Line {
    let label = "Compared with the chain";
    let compared = report.compared;

    match &report.error {
        None => (Level::Ok, label, compared.to_string()),
        Some(error) => (Level::Fail, label, format!("{compared}, and then: {error}")),
    }
}

fn balances_line(label: &'static str, findings: &[String]) -> Line {
    if findings.is_empty() {
        (Level::Ok, label, "0".to_owned())
    } else {
        (Level::Fail, label, findings.join("; "))
    }
}

fn untied_advice(report: &ChainReport) -> String {
    const REFUSED: &str = "their settlement would be refused";
    const CORRECT: &str = "its contractId and onChainId by a correction";
    const MEND: &str = "only an issuer, and setting STELLAR_ASSETS mends that";

    match report.lacking_issuer.count {
        0 => format!("; {REFUSED}, so give each {CORRECT}"),
        all if all == report.untied.count => format!("; {REFUSED}. They lack {MEND}"),
        some => format!("; {REFUSED}. Of these, {some} lack {MEND}. Give each other one {CORRECT}"),
    }
}

pub fn chain_lines(report: &ChainReport) -> [Line; 10] {
    [
        compared_line(report),
        counted(
            Level::Fail,
            "Differing from the chain",
            &report.differing,
            "; --json lists up to 10,000",
        ),
        counted(
            Level::Fail,
            "Unrecorded fundings",
            &report.unrecorded_fundings,
            "; report each for its delivery",
        ),
        counted(
            Level::Fail,
            "Open discrepancies",
            &report.open_discrepancies,
            "; the dashboard lists them",
        ),
        balances_line("Shortfalls", &report.shortfalls),
        balances_line("Surpluses", &report.surpluses),
        counted(
            Level::Fail,
            "Wrong payees",
            &report.wrong_payees,
            "; the contract will not pay the delivery's driver",
        ),
        counted(
            Level::Fail,
            "Unsettled in an unlisted contract",
            &report.in_unlisted_contract,
            "; nothing follows or proves them",
        ),
        counted(
            Level::Note,
            "Without an onChainId",
            &report.without_on_chain_id,
            "; these cannot be compared until the service has tied them to their contract",
        ),
        counted(
            Level::Fail,
            "Cannot be tied to their contract",
            &report.untied,
            &untied_advice(report),
        ),
    ]
}
