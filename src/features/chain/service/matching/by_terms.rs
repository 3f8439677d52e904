//! Pairs escrows with stored records by their terms alone.

use std::collections::BTreeMap;

use super::{search::Candidate, storage::Records};
use crate::{domain::Asset, features::chain::stellar::StoredRecord};

/// Pairs each escrow that fits exactly one record, if no other escrow fits that record too.
pub(super) fn pair_by_terms(
    candidates: Vec<Candidate>,
    records: &Records,
) -> Vec<(Candidate, u64)> {
    let mut by_amount: BTreeMap<String, Vec<(u64, &StoredRecord)>> = BTreeMap::new();
    for (number, record) in records {
        by_amount
            .entry(record.amount().to_string())
            .or_default()
            .push((*number, record));
    }

    // Escrows with the same terms fit the same records, so each group is compared once.
    let mut groups: BTreeMap<_, Vec<Candidate>> = BTreeMap::new();
    for candidate in candidates {
        let escrow = &candidate.escrow;
        let terms = (
            escrow.amount.to_string(),
            candidate.assets.clone(),
            escrow.funded_by.clone(),
            escrow.state.to_string(),
        );
        groups.entry(terms).or_default().push(candidate);
    }

    let mut escrows_per_record: BTreeMap<u64, usize> = BTreeMap::new();
    let mut ties = Vec::new();
    for ((amount, ..), group) in groups {
        let (Some(first), Some(same_amount)) = (group.first(), by_amount.get(&amount)) else {
            continue;
        };

        let fitting: Vec<u64> = same_amount
            .iter()
            .filter(|(_, record)| first.may_have(record))
            .map(|(number, _)| *number)
            .collect();
        for number in &fitting {
            *escrows_per_record.entry(*number).or_default() += group.len();
        }

        if let [only] = fitting[..] {
            ties.push((first.clone(), only));
        }
    }

    ties.retain(|(_, number)| escrows_per_record.get(number) == Some(&1));
    ties
}

impl Candidate {
    /// Whether nothing that is known of the escrow rules the record out.
    pub(super) fn may_have(&self, record: &StoredRecord) -> bool {
        let may_be_its_token = if self.assets.is_empty() {
            !record.is_in(&Asset::read("native", None))
        } else {
            self.assets.iter().any(|asset| record.is_in(asset))
        };
        may_be_its_token && record.fits(&self.escrow)
    }
}
