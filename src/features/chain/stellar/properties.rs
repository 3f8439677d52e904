//! Property tests of the reader, over transactions that mix escrows, tokens and unrelated
//! transfers.

use proptest::{prelude::*, sample::select};
use stellar_xdr::*;

use super::{reading, token::Network, xdr::Meta};
use crate::domain::{Amount, Asset, Effect};

fn account(number: u8) -> ScAddress {
    ScAddress::Account(AccountId(PublicKey::PublicKeyTypeEd25519(Uint256(
        [number; 32],
    ))))
}

fn symbol(name: &str) -> ScVal {
    ScVal::Symbol(name.try_into().unwrap())
}

fn list(items: Vec<ScVal>) -> ScVal {
    ScVal::Vec(Some(items.try_into().unwrap()))
}

fn map(fields: Vec<(&str, ScVal)>) -> ScVal {
    let entries: Vec<_> = fields
        .into_iter()
        .map(|(name, val)| ScMapEntry {
            key: symbol(name),
            val,
        })
        .collect();
    ScVal::Map(Some(ScMap(entries.try_into().unwrap())))
}

const CONTRACT: ContractId = ContractId(Hash([100; 32]));
const IMITATION: ContractId = ContractId(Hash([101; 32]));
const SENDER: u8 = 1;
const DRIVER: u8 = 2;
const ADMIN: u8 = 3;
const TREASURY: u8 = 4;
const STRANGER: u8 = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Lie {
    NoTransfer,
    OneUnitShort,
    ImitationToken,
    AnotherToken,
    WrongPerson,
}

#[derive(Clone, Debug)]
struct Call {
    status: &'static str,
    units: i128,
    token: usize,
    basis_points: i128,
    has_fleet: bool,
    lie: Option<Lie>,
    /// A stray payment, someone else's transfer and a sweep, all of this very amount, come first.
    has_noise: bool,
}

prop_compose! {
    fn calls()(
        status in select(vec!["Locked", "Released", "Refunded", "Split"]),
        // Few amounts, so that escrows often look alike.
        units in select(vec![1000_i128, 1000, 4000, 1_000_000_001]),
        token in 0..2_usize,
        basis_points in select(vec![0_i128, 250, 500, 6000, 10_000]),
        has_fleet in prop::bool::weighted(0.2),
        lie in prop::option::weighted(0.3, select(vec![
            Lie::NoTransfer,
            Lie::OneUnitShort,
            Lie::ImitationToken,
            Lie::AnotherToken,
            Lie::WrongPerson,
        ])),
        has_noise in prop::bool::weighted(0.3),
    ) -> Call {
        Call { status, units, token, basis_points, has_fleet, lie, has_noise }
    }
}

impl Call {
    /// Payer, payee and fee.
    fn shares(&self) -> [i128; 3] {
        let part = self.units * self.basis_points / 10_000;
        match self.status {
            "Released" => [0, self.units - part / 10, part / 10],
            "Split" => [part, self.units - part, 0],
            _ => [self.units, 0, 0],
        }
    }
}

struct Builder {
    meta: Meta,
    network: Network,
    assets: [Asset; 2],
}

impl Builder {
    fn emit(&mut self, from: ContractId, topics: Vec<ScVal>, data: ScVal) {
        let body = ContractEventBody::V0(ContractEventV0 {
            topics: topics.try_into().unwrap(),
            data,
        });
        self.meta.events.push(ContractEvent {
            contract_id: Some(from),
            body,
            ..Default::default()
        });
    }

    fn token(&self, number: usize) -> ContractId {
        self.network.token_of(&self.assets[number]).unwrap()
    }

    fn transfer(
        &mut self,
        (token, emitter): (usize, ContractId),
        from: ScAddress,
        to: ScAddress,
        units: i128,
    ) {
        let name = ScVal::String(ScString(self.assets[token].to_string().try_into().unwrap()));
        self.emit(
            emitter,
            vec![
                symbol("transfer"),
                ScVal::Address(from),
                ScVal::Address(to),
                name,
            ],
            units.into(),
        );
    }

    fn add(&mut self, number: u64, call: &Call, are_events_maps: bool) {
        let contract = ScAddress::Contract(CONTRACT);
        let real = (call.token, self.token(call.token));
        if call.has_noise {
            self.transfer(
                real.clone(),
                account(STRANGER),
                contract.clone(),
                call.units,
            );
            self.transfer(real.clone(), account(SENDER), account(DRIVER), call.units);
            self.transfer(real.clone(), contract.clone(), account(ADMIN), call.units);
            self.emit(
                CONTRACT,
                vec![symbol("untracked_balance_swept")],
                ScVal::Void,
            );
        }
        let token = match call.lie {
            Some(Lie::ImitationToken) => (call.token, IMITATION),
            Some(Lie::AnotherToken) => (1 - call.token, self.token(1 - call.token)),
            _ => real.clone(),
        };
        let has_fleet =
            call.has_fleet && call.status == "Released" && call.lie != Some(Lie::WrongPerson);
        // Each funding has a payer of its own, since two alike can only be told apart by their
        // count.
        let payer = if call.status == "Locked" {
            10 + number as u8
        } else {
            SENDER
        };
        let people = [payer, if has_fleet { TREASURY } else { DRIVER }, ADMIN];
        let moves = people
            .into_iter()
            .zip(call.shares())
            .filter(|(_, units)| *units > 0 && call.lie != Some(Lie::NoTransfer));
        for (position, (person, units)) in moves.enumerate() {
            let lie = if position == 0 { call.lie } else { None };
            let person = account(if lie == Some(Lie::WrongPerson) {
                STRANGER
            } else {
                person
            });
            let (from, to) = if call.status == "Locked" {
                (person, contract.clone())
            } else {
                (contract.clone(), person)
            };
            self.transfer(
                token.clone(),
                from,
                to,
                units - i128::from(lie == Some(Lie::OneUnitShort)),
            );
        }

        if are_events_maps {
            let data = map(vec![("delivery_id", number.into())]);
            self.emit(CONTRACT, vec![symbol("anything")], data);
        } else {
            let topics = vec![symbol("anything"), number.into()];
            self.emit(CONTRACT, topics, ScVal::Void);
        }

        let entry = |status: &str| {
            let val = map(vec![
                ("amount", call.units.into()),
                ("driver", ScVal::Address(account(DRIVER))),
                (
                    "fleet_id",
                    if has_fleet { 1_u64.into() } else { ScVal::Void },
                ),
                ("sender", ScVal::Address(account(payer))),
                ("status", list(vec![symbol(status)])),
                ("token", ScVal::Address(ScAddress::Contract(real.1.clone()))),
            ]);
            let key = list(vec![symbol("Escrow"), list(vec![number.into()])]);
            let data = ContractDataEntry {
                contract: contract.clone(),
                key,
                val,
                ..Default::default()
            };
            LedgerEntry {
                data: LedgerEntryData::ContractData(data),
                ..Default::default()
            }
        };
        self.meta.changes.extend(match call.status {
            "Locked" => vec![LedgerEntryChange::Created(entry("Locked"))],
            status => {
                vec![
                    LedgerEntryChange::State(entry("Locked")),
                    LedgerEntryChange::Updated(entry(status)),
                ]
            }
        });
    }
}

/// The payer's share, the payee's and the fee, with their asset. A deposit counts as the payer's.
fn accepted_shares(effect: &Effect) -> Option<([Amount; 3], &Asset)> {
    match effect {
        Effect::Funded(Ok(deposit)) => {
            let shares = [deposit.amount.clone(), Amount::default(), Amount::default()];
            Some((shares, &deposit.asset))
        }
        Effect::Settled(Ok(payout)) => {
            let shares = [
                payout.shares.payer_amount.clone(),
                payout.shares.payee_amount.clone(),
                payout.shares.fee_amount.clone().unwrap(),
            ];
            Some((shares, &payout.asset))
        }
        _ => None,
    }
}

proptest! {
    #![proptest_config(crate::domain::properties::config(3000))]

    #[test]
    fn exactly_the_true_calls_are_accepted_and_their_shares_add_up(
        calls in prop::collection::vec(calls(), 1..6),
        first in 0..6_u64,
        are_events_maps: bool,
    ) {
        let assets = [account(8), account(9)].map(|issuer| Asset {
            code: "USDC".into(),
            issuer: Some(issuer.to_string()),
        });
        let mut builder = Builder { meta: Meta::default(), network: Network::new("test"), assets };
        // The calls are not made in the order of their numbers.
        let numbered = || (first..).map(|number| number % 6).zip(&calls);
        for (number, call) in numbered() {
            builder.add(number, call, are_events_maps);
        }

        let contract = ScAddress::Contract(CONTRACT);
        let effects = reading::effects(&builder.meta, &contract, &builder.network);

        prop_assert_eq!(effects.len(), calls.len());
        for (number, call) in numbered() {
            let (_, effect) = effects.iter().find(|(escrow, _)| *escrow == number).unwrap();
            if let Effect::Settled(Ok(payout)) = effect {
                prop_assert_eq!(payout.shares.total(), Amount::from_chain_units(call.units));
            }

            let true_shares = call.shares().map(Amount::from_chain_units);
            let expected = match call.lie {
                None => Some((true_shares, &builder.assets[call.token])),
                Some(_) => None,
            };
            prop_assert_eq!(accepted_shares(effect), expected, "{}", number);
        }
    }
}
