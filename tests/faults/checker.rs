//! Holds a history against the promises. It shares no code with the service.

use std::{
    collections::{HashMap, HashSet},
    hash::Hash,
    time::{Duration, Instant},
};

use crate::{
    history::{
        Answer, Attempt, Heard, History, LOCK_TTL, MAX_HOLD, OpenStatement, PeriodReading,
        REQUEST_TIMEOUT,
    },
    support::{Document, ObjectId},
};

/// The client's clock also counts the time that it and the proxies wait for a busy CPU.
const SCHEDULING_SLACK: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Broken {
    DoneTwice,
    PaidTwice,
    PaymentAstray,
    UndoneUnseen,
    FalseAlarm,
    WrongStatement,
    WrongOpenStatement,
    PeriodChanged,
    PeriodsDoNotAddUp,
    HashUsedTwice,
    AcknowledgedButLost,
    HalfWritten,
    NotOneAuditEntry,
    RefusedButDone,
    LockOutlivedTtl,
    HeldTooLong,
    BehindTheChain,
    NotHeard,
    HeardTwice,
    HeardButNotCommitted,
    HeardOutOfOrder,
    AnsweredLate,
    DidNotResume,
}

pub type Violation = (Broken, String);
type Check = fn(&History) -> Vec<String>;
/// Delivery, action and hash.
type Change<'a> = (ObjectId, &'a str, &'a str);

pub fn check(history: &History) -> Vec<Violation> {
    let checks: [(Broken, Check); _] = [
        (Broken::DoneTwice, done_twice),
        (Broken::PaidTwice, |history| {
            repeated(history.payments.iter().map(|payment| payment.delivery))
        }),
        (Broken::PaymentAstray, payment_astray),
        (Broken::UndoneUnseen, undone_unseen),
        (Broken::FalseAlarm, false_alarm),
        (Broken::HashUsedTwice, |history| {
            repeated(standing(history).map(|(_, _, hash)| hash))
        }),
        (Broken::WrongStatement, wrong_statement),
        (Broken::WrongOpenStatement, wrong_open_statement),
        (Broken::PeriodChanged, period_changed),
        (Broken::PeriodsDoNotAddUp, periods_do_not_add_up),
        (Broken::AcknowledgedButLost, acknowledged_but_lost),
        (Broken::HalfWritten, half_written),
        (Broken::NotOneAuditEntry, not_one_audit_entry),
        (Broken::RefusedButDone, refused_but_done),
        (Broken::LockOutlivedTtl, lock_outlived_ttl),
        (Broken::HeldTooLong, |history| {
            described(Some(history.longest_hold).filter(|held| *held > MAX_HOLD + SCHEDULING_SLACK))
        }),
        (Broken::BehindTheChain, behind_the_chain),
        (Broken::NotHeard, not_heard),
        (Broken::HeardTwice, heard_twice),
        (Broken::HeardButNotCommitted, heard_but_not_committed),
        (Broken::HeardOutOfOrder, heard_out_of_order),
        (Broken::AnsweredLate, answered_late),
        (Broken::DidNotResume, |history| {
            described((!history.resumed).then_some("an instance"))
        }),
    ];
    checks
        .into_iter()
        .flat_map(|(broken, check)| {
            check(history)
                .into_iter()
                .map(move |detail| (broken, detail))
        })
        .collect()
}

/// In the database, or in what clients were told.
fn done_twice(history: &History) -> Vec<String> {
    let step = |(delivery, action, _): Change| {
        (
            delivery,
            if action == "fund" {
                "funded"
            } else {
                "settled"
            },
        )
    };
    let applied = history
        .attempts
        .iter()
        .filter(|attempt| attempt.answer == Answer::Applied && attempt.action != "prepare");
    let undone = undone(history);
    let (told_undone, told): (Vec<Change>, Vec<Change>) = applied
        .map(asked)
        .partition(|it| it.1 == "correct" || undone.contains(it));
    [
        repeated(standing(history).map(step)),
        repeated(told.into_iter().map(step)),
        repeated(told_undone.into_iter()),
        repeated(changes(history).filter(|it| undone.contains(it))),
    ]
    .concat()
}

/// Each prepared payment is the funding of its own delivery's escrow, under the number that was paid.
fn payment_astray(history: &History) -> Vec<String> {
    let stored: HashSet<Change> = changes(history).chain(numbers(history)).collect();
    described(history.payments.iter().filter(|payment| {
        !stored.contains(&(payment.delivery, "fund", &payment.hash))
            || !stored.contains(&(payment.delivery, "prepare", &payment.number))
    }))
}

/// A correction may undo only the settlement that its admin had read.
fn undone_unseen(history: &History) -> Vec<String> {
    let pairs = history
        .stored
        .escrows
        .iter()
        .flat_map(|escrow| escrow.transactions.windows(2));
    described(pairs.filter(|pair| {
        pair[1].0 == "correct" && !pair[1].1.starts_with(&format!("{} ", pair[0].1))
    }))
}

/// A correction reverses what it undid, so each kind adds up to what still stands, with no adjustment.
fn wrong_statement(history: &History) -> Vec<String> {
    let amounts: HashMap<_, _> = history
        .stored
        .escrows
        .iter()
        .map(|it| (it.delivery, it.amount))
        .collect();
    let [funded, released, refunded] = ["fund", "release", "refund"].map(|action| {
        standing(history)
            .filter(|it| it.1 == action)
            .map(|(delivery, ..)| amounts[&delivery])
            .sum::<i64>()
    });
    let expected = [funded, released, refunded, 0, funded - released - refunded];
    described(
        (history.stored.statement != expected).then_some((history.stored.statement, expected)),
    )
}

/// A stored change, and when a statement may and must show it.
struct Movement<'a> {
    action: &'a str,
    amount: i64,
    /// The time of its audit entry. The backend's changes have none.
    begun: Option<bson::DateTime>,
    /// When a client first heard of it. None for one that was undone later.
    acknowledged: Option<Instant>,
}

fn movements(history: &History) -> Vec<Movement<'_>> {
    let undone = undone(history);
    let mut acknowledged: HashMap<Change, Instant> = HashMap::new();
    for attempt in successes(history).filter(|attempt| !undone.contains(&asked(attempt))) {
        let answered = attempt.sent + attempt.took;
        let earliest = acknowledged.entry(asked(attempt)).or_insert(answered);
        *earliest = answered.min(*earliest);
    }

    let entries = history.stored.audit.iter();
    let begun: HashMap<Change, bson::DateTime> = entries
        .map(|entry| ((entry.escrow, &*entry.action, &*entry.hash), entry.at))
        .collect();

    let mut movements = Vec::new();
    for escrow in &history.stored.escrows {
        for (action, hash) in &escrow.transactions {
            movements.push(Movement {
                action,
                amount: escrow.amount,
                begun: begun.get(&(escrow.id, action, hash)).copied(),
                acknowledged: acknowledged.get(&(escrow.delivery, action, hash)).copied(),
            });
        }
    }
    movements
}

/// It adds up, has all that was acknowledged before it was asked for, and has nothing that began after its answer.
fn wrong_open_statement(history: &History) -> Vec<String> {
    let movements = movements(history);
    let bounds = |statement: &OpenStatement, action: &str| {
        let mut least = 0;
        let mut most = 0;
        for movement in movements
            .iter()
            .filter(|movement| movement.action == action)
        {
            if movement
                .acknowledged
                .is_some_and(|time| time < statement.sent)
            {
                least += movement.amount;
            }
            if movement.begun.is_none_or(|time| time <= statement.answered) {
                most += movement.amount;
            }
        }
        least..=most
    };

    described(history.open_statements.iter().filter_map(|statement| {
        let [funded, released, refunded, adjustments, closing] = statement.figures;
        let allowed = ["fund", "release", "refund"].map(|action| bounds(statement, action));
        let mut pairs = allowed.iter().zip([funded, released, refunded]);

        let is_right = pairs.all(|(range, figure)| range.contains(&figure))
            && adjustments == 0
            && closing == funded - released - refunded;
        (!is_right).then_some((statement.figures, allowed))
    }))
}

/// Each period is as it was first read, and its file has its checksum.
fn period_changed(history: &History) -> Vec<String> {
    let now: HashMap<_, _> = history.periods.iter().map(|it| (&it.id, it)).collect();
    let is_kept = |first: &PeriodReading| {
        let file_digest = first.file_digest.clone().or(Some(first.checksum.clone()));
        now.get(&first.id)
            == Some(&&PeriodReading {
                file_digest,
                ..first.clone()
            })
    };
    let altered = history
        .periods
        .iter()
        .filter(|it| it.file_digest.as_ref() != Some(&it.checksum));
    described(
        history
            .first_readings
            .iter()
            .filter(|it| !is_kept(it))
            .chain(altered),
    )
}

/// Every closing is the next opening, and together the periods hold what the records say and the chain moved.
fn periods_do_not_add_up(history: &History) -> Vec<String> {
    let (mut sum, mut found) = ([0; 5], Vec::new());
    for period in &history.periods {
        found.extend(described((period.opening != sum[4]).then_some(period)));
        (0..4).for_each(|kind| sum[kind] += period.figures[kind]);
        sum[4] = period.figures[4];
    }
    let on_chain = history
        .chain_totals
        .map(|[taken, paid]| [taken, paid, 0, 0, taken - paid]);
    let expected = [history.stored.statement].into_iter().chain(on_chain);
    [
        found,
        described(expected.filter(|it| *it != sum).map(|it| (sum, it))),
    ]
    .concat()
}

/// A false refund is a true contradiction.
fn false_alarm(history: &History) -> Vec<String> {
    let falsified: HashSet<ObjectId> = history
        .backend_refunds
        .iter()
        .map(|(delivery, _)| *delivery)
        .collect();
    let escrows = history
        .stored
        .escrows
        .iter()
        .filter(|it| falsified.contains(&it.delivery));
    let escrows: HashSet<ObjectId> = escrows.map(|it| it.id).collect();
    let about = |alarm: &Document| {
        alarm
            .get_document("subject")
            .ok()?
            .get_object_id("escrowId")
            .ok()
    };
    described(
        history
            .stored
            .alarms
            .iter()
            .filter(|it| about(it).is_none_or(|id| !escrows.contains(&id))),
    )
}

/// The changes that this service made, which are all but the backend's.
fn own_changes(history: &History) -> impl Iterator<Item = Change<'_>> {
    let backends: HashSet<&str> = history
        .backend_refunds
        .iter()
        .map(|(_, hash)| hash.as_str())
        .collect();
    changes(history).filter(move |(_, _, hash)| !backends.contains(hash))
}

fn undone(history: &History) -> HashSet<Change<'_>> {
    let all: Vec<Change> = changes(history).collect();
    all.windows(2)
        .filter(|pair| pair[1].1 == "correct")
        .map(|pair| pair[0])
        .collect()
}

fn standing(history: &History) -> impl Iterator<Item = Change<'_>> {
    let undone = undone(history);
    changes(history).filter(move |change| change.1 != "correct" && !undone.contains(change))
}

fn successes(history: &History) -> impl Iterator<Item = &Attempt> {
    history
        .attempts
        .iter()
        .filter(|attempt| matches!(attempt.answer, Answer::Applied | Answer::Replayed))
}

/// The number of each escrow, as a preparation would be told it.
fn numbers(history: &History) -> impl Iterator<Item = Change<'_>> {
    let escrows = history.stored.escrows.iter();
    escrows.filter_map(|escrow| Some((escrow.delivery, "prepare", escrow.number.as_deref()?)))
}

/// An escrow does not list each of its preparations, so they are read from the audit trail.
fn preparations(history: &History) -> impl Iterator<Item = Change<'_>> {
    let escrows = history.stored.escrows.iter();
    let deliveries: HashMap<_, _> = escrows.map(|escrow| (escrow.id, escrow.delivery)).collect();
    let entries = history.stored.audit.iter();
    entries
        .filter(|entry| entry.action == "prepare")
        .filter_map(move |entry| Some((*deliveries.get(&entry.escrow)?, "prepare", &*entry.hash)))
}

fn acknowledged_but_lost(history: &History) -> Vec<String> {
    let stored: HashSet<Change> = changes(history).chain(numbers(history)).collect();
    described(successes(history).filter(|attempt| !stored.contains(&asked(attempt))))
}

fn half_written(history: &History) -> Vec<String> {
    let mut deliveries = history.stored.delivery_statuses.clone();
    let mut found = described(history.stored.escrows.iter().filter(|escrow| {
        let last_action = escrow
            .transactions
            .last()
            .map(|(action, _)| action.as_str());
        let whole = matches!(
            (
                last_action,
                escrow.state.as_str(),
                deliveries.remove(&escrow.delivery).as_deref()
            ),
            (None, "pending", Some("pending"))
                | (Some("fund" | "correct"), "locked", Some("funded"))
                | (Some("release"), "released", Some("completed"))
                | (Some("refund"), "refunded", Some("cancelled"))
        );
        !whole || escrow.owes_writes
    }));
    // Only a delivery that was never prepared may lack its escrow.
    deliveries.retain(|_, status| status != "pending");
    found.extend(described(deliveries));
    found
}

fn not_one_audit_entry(history: &History) -> Vec<String> {
    let mut surplus: HashMap<Change, i32> = HashMap::new();
    let entries = history.stored.audit.iter();
    for entry in entries.filter(|entry| entry.action != "prepare") {
        *surplus
            .entry((entry.escrow, &entry.action, &entry.hash))
            .or_default() += 1;
    }
    let ids: HashMap<_, _> = history
        .stored
        .escrows
        .iter()
        .map(|it| (it.delivery, it.id))
        .collect();
    for (delivery, action, hash) in own_changes(history) {
        *surplus.entry((ids[&delivery], action, hash)).or_default() -= 1;
    }
    described(surplus.into_iter().filter(|(_, surplus)| *surplus != 0))
}

/// Each change needs a request that may have made it, and its entry must name such a request.
fn refused_but_done(history: &History) -> Vec<String> {
    let candidates = || {
        history
            .attempts
            .iter()
            .filter(|attempt| !matches!(attempt.answer, Answer::Refused(_) | Answer::Replayed))
    };
    let payments = history.payments.iter();
    let possible: HashSet<Change> = candidates()
        .map(asked)
        .chain(on_chain(history))
        .chain(payments.map(|payment| (payment.delivery, "fund", &*payment.hash)))
        .collect();
    let authors: HashSet<&str> = candidates()
        .map(|attempt| attempt.request_id.as_str())
        .collect();
    let unexplained = own_changes(history).filter(|change| !possible.contains(change));
    let disowned = history.stored.audit.iter().filter(|entry| {
        let is_the_followers =
            !history.on_chain.is_empty() && entry.request_id.ends_with(&entry.hash);
        !is_the_followers && !authors.contains(entry.request_id.as_str())
    });
    [described(unexplained), described(disowned)].concat()
}

/// Every settlement on chain is on its escrow, if anyone got as far as recording the funding.
fn behind_the_chain(history: &History) -> Vec<String> {
    let stored: HashSet<Change> = changes(history).collect();
    let funded: HashSet<ObjectId> = history
        .stored
        .escrows
        .iter()
        .map(|escrow| escrow.delivery)
        .collect();
    described(
        on_chain(history).filter(|change| funded.contains(&change.0) && !stored.contains(change)),
    )
}

fn not_heard(history: &History) -> Vec<String> {
    let missing_from = |events: &[Heard]| {
        let heard: HashSet<Change> = events.iter().map(announced).collect();
        let made = own_changes(history).chain(preparations(history));
        described(made.filter(|change| !heard.contains(change)))
    };
    [missing_from(&history.feed), missing_from(&history.webhooks)].concat()
}

/// Twice in the feed, or anywhere under two ids. A webhook may come twice under one.
fn heard_twice(history: &History) -> Vec<String> {
    let distinct: HashSet<(&str, Change)> = history
        .feed
        .iter()
        .chain(&history.webhooks)
        .map(|it| (it.id.as_str(), announced(it)))
        .collect();
    [
        repeated(history.feed.iter().map(announced)),
        repeated(distinct.into_iter().map(|(_, change)| change)),
    ]
    .concat()
}

fn heard_but_not_committed(history: &History) -> Vec<String> {
    let stored: HashSet<Change> = changes(history).chain(preparations(history)).collect();
    described(
        history
            .feed
            .iter()
            .chain(&history.webhooks)
            .filter(|event| !stored.contains(&announced(event))),
    )
}

fn heard_out_of_order(history: &History) -> Vec<String> {
    let mut stages = HashMap::new();
    described(history.feed.iter().filter(|event| {
        let stage = match event.action {
            "prepare" => 0,
            "fund" => 1,
            _ => 2,
        };
        stages
            .insert(event.delivery, stage)
            .is_some_and(|last| last > stage)
    }))
}

fn announced(event: &Heard) -> Change<'_> {
    (event.delivery, event.action, &event.hash)
}

fn on_chain(history: &History) -> impl Iterator<Item = Change<'_>> {
    history
        .on_chain
        .iter()
        .map(|(delivery, action, hash)| (*delivery, *action, hash.as_str()))
}

fn lock_outlived_ttl(history: &History) -> Vec<String> {
    [
        described(Some(history.longest_lock).filter(|left| *left > LOCK_TTL)),
        history.locks_left.clone(),
    ]
    .concat()
}

/// A stopped process cannot answer, so its pauses do not count.
fn answered_late(history: &History) -> Vec<String> {
    described(history.attempts.iter().filter(|attempt| {
        let pauses = history
            .pauses
            .iter()
            .filter(|pause| pause.instance == attempt.instance);
        let end = attempt.sent + attempt.took;
        let paused: Duration = pauses
            .map(|pause| {
                pause
                    .until
                    .min(end)
                    .saturating_duration_since(pause.from.max(attempt.sent))
            })
            .sum();
        attempt.took > REQUEST_TIMEOUT + paused + SCHEDULING_SLACK
    }))
}

fn changes(history: &History) -> impl Iterator<Item = Change<'_>> {
    let escrows = history.stored.escrows.iter();
    escrows.flat_map(|escrow| {
        escrow
            .transactions
            .iter()
            .map(|(action, hash)| (escrow.delivery, action.as_str(), hash.as_str()))
    })
}

fn asked(attempt: &Attempt) -> Change<'_> {
    (attempt.delivery, attempt.action, &attempt.hash)
}

fn repeated<T: Copy + Eq + Hash + std::fmt::Debug>(items: impl Iterator<Item = T>) -> Vec<String> {
    let mut seen = HashSet::new();
    described(items.filter(|item| !seen.insert(*item)))
}

fn described(items: impl IntoIterator<Item = impl std::fmt::Debug>) -> Vec<String> {
    items.into_iter().map(|item| format!("{item:?}")).collect()
}
