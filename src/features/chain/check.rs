//! `check` under full proof: the escrows against their contracts' storage. That also catches what
//! has no event, such as a frozen escrow, and what happened in ledgers that the node has lost.

use std::time::Duration;

use serde::Serialize;
use tokio::time::Instant;

use super::{
    rules::DiscrepancyState,
    service::{Comparison, PAGE_SIZE, Ties, unread_fundings},
    stellar::Chain,
    store::ChainStore,
};
use crate::{
    domain::{DiscrepancyKind, ListPage},
    runtime::RoundError,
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
    /// Those among them that hold money, and that fit no record in their contract, or not one alone.
    pub untied: Sample,
    /// What is wrong with the first of those that differ.
    pub differences: Vec<String>,
    pub shortfalls: Vec<String>,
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
        let mut report = Self::default();
        let mut comparison = Comparison::new(&store, chain);
        report.error = report
            .fill(&store, chain, &mut comparison)
            .await
            .err()
            .map(|error| error.to_string());
        Self {
            compared: comparison.compared,
            ..report
        }
    }

    async fn fill(
        &mut self,
        store: &ChainStore,
        chain: &Chain,
        comparison: &mut Comparison<'_>,
    ) -> Result<(), RoundError> {
        let mut cursor = None;
        loop {
            let ListPage { escrows, next, .. } = store
                .chain_escrows
                .scan(None, cursor, PAGE_SIZE, Instant::now() + PAGE_TIMEOUT)
                .await?;
            for escrow in escrows.iter().filter(|it| it.is_funded()) {
                let is_listed = chain
                    .config
                    .contract_of(escrow)
                    .is_some_and(|it| chain.config.lists(it));
                match (is_listed, escrow.on_chain_id) {
                    (true, None) => self.without_on_chain_id.add(escrow.id),
                    (false, _) if escrow.state.is_held() => {
                        self.in_unlisted_contract.add(escrow.id)
                    }
                    _ => {}
                }
            }
            comparison.add(&escrows).await?;
            cursor = next;
            if cursor.is_none() {
                break;
            }
        }
        comparison.add_unclaimed().await?;
        for finding in comparison.findings(false).await? {
            if finding.is(DiscrepancyKind::ContractShortfall) {
                self.shortfalls.push(format!(
                    "{}: {}",
                    finding.contract_id.unwrap_or_default(),
                    finding.detail
                ));
            } else {
                let number = format!("number {}", finding.on_chain_id.unwrap_or_default());
                self.differing.add_up_to(
                    MAX_LISTED,
                    finding.escrow_id.map_or(number, |id| id.to_string()),
                );
                self.differences
                    .extend((self.differences.len() < MAX_EXPLAINED).then_some(finding.detail));
            }
        }
        for contract in &chain.config.contracts {
            for id in Ties::of_contract(store, chain, contract).await?.untied {
                self.untied.add_up_to(MAX_LISTED, id);
            }
        }
        // In this order, so that a funding which the follower reads meanwhile shows in at least one.
        for contract in &chain.config.contracts {
            for number in unread_fundings(store, chain, contract).await? {
                self.unrecorded_fundings.add_up_to(MAX_LISTED, number);
            }
        }
        let deadline = Instant::now() + PAGE_TIMEOUT;
        for open in store
            .discrepancies
            .page(DiscrepancyState::Open, None, MAX_EXPLAINED as u16, deadline)
            .await?
        {
            self.open_discrepancies
                .add_up_to(MAX_EXPLAINED, open.subject.kind);
        }
        self.open_discrepancies.count = store.discrepancies.count_open(None, deadline).await?;
        Ok(())
    }
}

pub fn chain_lines(chain: &ChainReport) -> [Line; 8] {
    [
        match &chain.error {
            None => (
                Level::Ok,
                "Compared with the chain",
                chain.compared.to_string(),
            ),
            Some(error) => (
                Level::Fail,
                "Compared with the chain",
                format!("{}, and then: {error}", chain.compared),
            ),
        },
        counted(
            Level::Fail,
            "Differing from the chain",
            &chain.differing,
            "; --json lists up to 10,000",
        ),
        counted(
            Level::Fail,
            "Unrecorded fundings",
            &chain.unrecorded_fundings,
            "; report each for its delivery",
        ),
        counted(
            Level::Fail,
            "Open discrepancies",
            &chain.open_discrepancies,
            "; the dashboard lists them",
        ),
        match chain.shortfalls.as_slice() {
            [] => (Level::Ok, "Shortfalls", "0".to_owned()),
            shortfalls => (Level::Fail, "Shortfalls", shortfalls.join("; ")),
        },
        counted(
            Level::Fail,
            "Unsettled in an unlisted contract",
            &chain.in_unlisted_contract,
            "; nothing follows or proves them",
        ),
        counted(
            Level::Note,
            "Without an onChainId",
            &chain.without_on_chain_id,
            "; these cannot be compared until the service has tied them to their contract",
        ),
        counted(
            Level::Fail,
            "Cannot be tied to their contract",
            &chain.untied,
            "; their settlement would be refused, so give each its contractId and onChainId by a correction",
        ),
    ]
}
