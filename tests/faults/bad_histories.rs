//! The checker can fail: each test spoils a sound history in one way.

use std::time::{Duration, Instant};

use crate::{
    checker::{Broken, check},
    history::*,
    support::ObjectId,
};

/// The time of every audit entry.
const BEGUN_MS: i64 = 1000;

/// One escrow, funded and released.
fn sound() -> History {
    let (id, delivery) = (ObjectId::new(), ObjectId::new());
    let escrow = StoredEscrow {
        id,
        delivery,
        state: "released".into(),
        number: Some("7".into()),
        transactions: Vec::new(),
        owes_writes: false,
        amount: 0,
    };
    let stored = Stored {
        escrows: vec![escrow],
        delivery_statuses: [(delivery, "completed".into())].into(),
        audit: Vec::new(),
        alarms: Vec::new(),
        statement: [0; 5],
    };
    let mut history = History {
        attempts: Vec::new(),
        pauses: Vec::new(),
        longest_lock: LOCK_TTL,
        longest_hold: MAX_HOLD,
        locks_left: Vec::new(),
        resumed: true,
        feed: Vec::new(),
        webhooks: Vec::new(),
        on_chain: Vec::new(),
        payments: Vec::new(),
        chain_totals: None,
        backend_refunds: Vec::new(),
        first_readings: Vec::new(),
        periods: vec![period(0, [0; 5])],
        open_statements: Vec::new(),
        stored,
    };
    carry_out(&mut history, "fund", "in");
    carry_out(&mut history, "release", "out");
    history
}

fn period(opening: i64, figures: [i64; 5]) -> PeriodReading {
    PeriodReading {
        id: format!("{opening}"),
        checksum: "sum".into(),
        file_digest: Some("sum".into()),
        opening,
        figures,
    }
}

fn carry_out(history: &mut History, action: &'static str, hash: &str) {
    let request_id = tell(history, action, hash, Answer::Applied);
    let escrow = &mut history.stored.escrows[0];
    escrow.transactions.push((action.into(), hash.into()));
    let event = Heard {
        id: request_id.clone(),
        delivery: escrow.delivery,
        action,
        hash: hash.into(),
    };
    history.feed.push(event.clone());
    history.webhooks.push(event);
    history.stored.audit.push(Entry {
        escrow: escrow.id,
        action: action.into(),
        hash: hash.into(),
        request_id,
        at: bson::DateTime::from_millis(BEGUN_MS),
    });
}

fn tell(history: &mut History, action: &'static str, hash: &str, answer: Answer) -> String {
    let (delivery, request_id) = (
        history.stored.escrows[0].delivery,
        history.attempts.len().to_string(),
    );
    let (sent, took) = (Instant::now(), Duration::from_millis(5));
    history.attempts.push(Attempt {
        action,
        delivery,
        hash: hash.into(),
        request_id: request_id.clone(),
        instance: 0,
        sent,
        took,
        answer,
    });
    request_id
}

fn broken_by<T>(spoil: impl FnOnce(&mut History) -> T) -> Vec<Broken> {
    let mut history = sound();
    spoil(&mut history);
    let mut broken: Vec<Broken> = check(&history)
        .into_iter()
        .map(|(broken, _)| broken)
        .collect();
    broken.dedup();
    broken
}

#[test]
fn a_sound_history_passes_whether_or_not_its_answers_arrived() {
    for answer in [
        Answer::Applied,
        Answer::OutcomeUnknown,
        Answer::ConnectionLost,
        Answer::HungUp,
    ] {
        assert_eq!(broken_by(|it| it.attempts[1].answer = answer), []);
    }
    assert_eq!(
        broken_by(|it| tell(it, "release", "out", Answer::Replayed)),
        []
    );
    assert_eq!(
        broken_by(|it| tell(it, "refund", "other", Answer::OutcomeUnknown)),
        []
    );
}

#[test]
fn an_escrow_settled_twice_is_caught() {
    assert_eq!(
        broken_by(|it| carry_out(it, "release", "again")),
        [Broken::DoneTwice]
    );
    assert_eq!(
        broken_by(|it| tell(it, "release", "out", Answer::Applied)),
        [Broken::DoneTwice]
    );
}

#[test]
fn a_second_settlement_passes_only_after_a_correction_of_the_first() {
    let settle_again = |reason: &'static str| {
        move |it: &mut History| {
            carry_out(it, "correct", reason);
            carry_out(it, "release", "again");
        }
    };
    assert_eq!(broken_by(settle_again("out was wrong")), []);
    assert_eq!(
        broken_by(settle_again("another was wrong")),
        [Broken::UndoneUnseen]
    );
}

#[test]
fn a_statement_that_is_not_the_history_and_a_false_alarm_are_caught() {
    let with = |statement| {
        move |it: &mut History| {
            (it.stored.escrows[0].amount, it.stored.statement, it.periods) =
                (5, statement, vec![period(0, statement)])
        }
    };
    assert_eq!(broken_by(with([5, 5, 0, 0, 0])), []);
    for wrong in [[5, 0, 0, 0, 5], [5, 0, 5, 0, 0], [5, 10, 0, 5, 0]] {
        assert_eq!(
            broken_by(with(wrong)),
            [Broken::WrongStatement],
            "{wrong:?}"
        );
    }
    assert_eq!(
        broken_by(|it| it.stored.alarms.push(Default::default())),
        [Broken::FalseAlarm]
    );
}

#[test]
fn a_payment_that_is_not_on_its_own_delivery_is_caught() {
    let paid = |delivery: Option<ObjectId>, number: &str, hash: &str| {
        broken_by(|history| {
            history.payments.push(Payment {
                delivery: delivery.unwrap_or(history.stored.escrows[0].delivery),
                number: number.into(),
                hash: hash.into(),
            });
        })
    };
    let another_delivery = Some(ObjectId::new());

    assert_eq!(paid(None, "7", "in"), []);
    assert_eq!(paid(another_delivery, "7", "in"), [Broken::PaymentAstray]);
    assert_eq!(paid(None, "7", "unrecorded"), [Broken::PaymentAstray]);
    assert_eq!(paid(None, "8", "in"), [Broken::PaymentAstray]);
}

#[test]
fn a_delivery_that_is_paid_twice_is_caught() {
    let pay_two_numbers = |history: &mut History| {
        for (number, hash) in [("7", "in"), ("8", "again")] {
            history.payments.push(Payment {
                delivery: history.stored.escrows[0].delivery,
                number: number.into(),
                hash: hash.into(),
            });
        }
    };

    assert_eq!(
        broken_by(pay_two_numbers),
        [Broken::PaidTwice, Broken::PaymentAstray]
    );
}

#[test]
fn a_number_that_was_told_and_not_kept_is_caught() {
    let told = |number| broken_by(|history| tell(history, "prepare", number, Answer::Applied));

    assert_eq!(told("7"), []);
    assert_eq!(told("8"), [Broken::AcknowledgedButLost]);
}

#[test]
fn an_open_statement_that_lags_runs_ahead_or_does_not_add_up_is_caught() {
    let read = |(sent, answered_ms): (Instant, i64), figures| {
        broken_by(|history| {
            history.stored.escrows[0].amount = 5;
            history.stored.statement = [5, 5, 0, 0, 0];
            history.periods = vec![period(0, history.stored.statement)];
            history.open_statements.push(OpenStatement {
                sent,
                answered: bson::DateTime::from_millis(answered_ms),
                figures,
            });
        })
    };
    let before = (Instant::now(), BEGUN_MS - 1);
    let during = (Instant::now(), BEGUN_MS);
    let after = (Instant::now() + Duration::from_secs(3600), BEGUN_MS + 1);

    assert_eq!(read(before, [0; 5]), []);
    assert_eq!(read(during, [5, 0, 0, 0, 5]), []);
    assert_eq!(read(after, [5, 5, 0, 0, 0]), []);
    for (time, wrong) in [
        (before, [5, 0, 0, 0, 5]),
        (after, [5, 0, 0, 0, 5]),
        (during, [10, 5, 0, 0, 5]),
        (during, [5, 0, 5, 0, 0]),
        (during, [5, 5, 0, 0, 5]),
        (during, [5, 5, 0, 5, 0]),
    ] {
        assert_eq!(read(time, wrong), [Broken::WrongOpenStatement], "{wrong:?}");
    }
}

#[test]
fn a_period_that_has_changed_or_gone_is_caught() {
    let first_read_as = |first: PeriodReading| broken_by(|it| it.first_readings.push(first));
    let same = period(0, [0; 5]);
    assert_eq!(
        first_read_as(PeriodReading {
            file_digest: None,
            ..same.clone()
        }),
        []
    );
    for other in [
        period(0, [1, 0, 0, 0, 1]),
        PeriodReading {
            id: "gone".into(),
            ..same.clone()
        },
        PeriodReading {
            file_digest: Some("other".into()),
            ..same
        },
    ] {
        assert_eq!(first_read_as(other), [Broken::PeriodChanged]);
    }
    assert_eq!(
        broken_by(|it| it.periods[0].file_digest = None),
        [Broken::PeriodChanged]
    );
}

#[test]
fn periods_that_miss_their_neighbour_the_records_or_the_chain_are_caught() {
    let with = |second, chain_totals| {
        broken_by(|it| {
            (it.stored.escrows[0].amount, it.stored.statement) = (5, [5, 5, 0, 0, 0]);
            (it.periods, it.chain_totals) =
                (vec![period(0, [5, 0, 0, 0, 5]), second], Some(chain_totals));
        })
    };
    assert_eq!(with(period(5, [0, 5, 0, 0, 0]), [5, 5]), []);
    assert_eq!(
        with(period(4, [0, 5, 0, 0, 0]), [5, 5]),
        [Broken::PeriodsDoNotAddUp]
    );
    assert_eq!(
        with(period(5, [0, 0, 0, 0, 5]), [5, 5]),
        [Broken::PeriodsDoNotAddUp]
    );
    assert_eq!(
        with(period(5, [0, 5, 0, 0, 0]), [10, 5]),
        [Broken::PeriodsDoNotAddUp]
    );
}

#[test]
fn a_hash_used_twice_is_caught() {
    let release_with_the_funding_hash = |it: &mut History| {
        it.attempts[1].hash = "in".into();
        it.stored.escrows[0].transactions[1].1 = "in".into();
        it.stored.audit[1].hash = "in".into();
        (it.feed[1].hash, it.webhooks[1].hash) = ("in".into(), "in".into());
    };
    assert_eq!(
        broken_by(release_with_the_funding_hash),
        [Broken::HashUsedTwice]
    );
}

#[test]
fn a_lost_acknowledged_change_is_caught() {
    let roll_everything_back = |it: &mut History| {
        (it.feed, it.webhooks) = (vec![], vec![]);
        it.stored = Stored {
            escrows: vec![],
            delivery_statuses: [].into(),
            audit: vec![],
            alarms: vec![],
            statement: [0; 5],
        }
    };
    assert_eq!(
        broken_by(roll_everything_back),
        [Broken::AcknowledgedButLost]
    );
    assert_eq!(
        broken_by(|it| tell(it, "release", "never-stored", Answer::Replayed)),
        [Broken::AcknowledgedButLost]
    );
}

#[test]
fn a_half_written_change_is_caught() {
    let delivery = |it: &History| it.stored.escrows[0].delivery;
    assert_eq!(
        broken_by(|it| it.stored.delivery_statuses = [(delivery(it), "funded".into())].into()),
        [Broken::HalfWritten]
    );
    assert_eq!(
        broken_by(|it| it
            .stored
            .delivery_statuses
            .insert(ObjectId::new(), "funded".into())),
        [Broken::HalfWritten]
    );
    assert_eq!(
        broken_by(|it| it.stored.escrows[0].state = "locked".into()),
        [Broken::HalfWritten]
    );
    assert_eq!(
        broken_by(|it| it.stored.escrows[0].owes_writes = true),
        [Broken::HalfWritten]
    );
}

#[test]
fn a_missing_or_doubled_audit_entry_is_caught() {
    assert_eq!(
        broken_by(|it| it.stored.audit.pop()),
        [Broken::NotOneAuditEntry]
    );
    assert_eq!(
        broken_by(|it| it.stored.audit.push(it.stored.audit[1].clone())),
        [Broken::NotOneAuditEntry]
    );
}

#[test]
fn a_refused_request_that_took_effect_is_caught() {
    let refusal = || Answer::Refused("database_unavailable".into());
    assert_eq!(
        broken_by(|it| it.attempts[1].answer = refusal()),
        [Broken::RefusedButDone]
    );
    // Another request could explain the change, but the audit entry names the refused one.
    assert_eq!(
        broken_by(|it| it.stored.audit[1].request_id = tell(it, "release", "out", refusal())),
        [Broken::RefusedButDone]
    );
}

#[test]
fn a_lock_that_outlives_its_ttl_is_caught() {
    assert_eq!(
        broken_by(|it| it.longest_lock *= 2),
        [Broken::LockOutlivedTtl]
    );
    assert_eq!(
        broken_by(|it| it.locks_left.push("escrow:release:1".into())),
        [Broken::LockOutlivedTtl]
    );
}

#[test]
fn an_escrow_that_stays_held_is_caught() {
    assert_eq!(broken_by(|it| it.longest_hold *= 2), [Broken::HeldTooLong]);
}

#[test]
fn a_settlement_on_chain_that_the_books_lack_is_caught() {
    let settled_by = |hash: &'static str| {
        move |it: &mut History| {
            it.on_chain
                .push((it.stored.escrows[0].delivery, "release", hash.into()))
        }
    };
    assert_eq!(broken_by(settled_by("out")), []);
    assert_eq!(broken_by(settled_by("other")), [Broken::BehindTheChain]);
}

#[test]
fn an_event_that_is_lost_doubled_invented_or_out_of_order_is_caught() {
    assert_eq!(broken_by(|it| it.feed.pop()), [Broken::NotHeard]);
    assert_eq!(broken_by(|it| it.webhooks.pop()), [Broken::NotHeard]);
    assert_eq!(
        broken_by(|it| it.feed.push(it.feed[1].clone())),
        [Broken::HeardTwice]
    );
    assert_eq!(broken_by(|it| it.webhooks.push(it.webhooks[1].clone())), []);
    assert_eq!(
        broken_by(|it| it.webhooks[1].id = "another".into()),
        [Broken::HeardTwice]
    );
    let invented = |it: &History| Heard {
        hash: "never".into(),
        ..it.feed[1].clone()
    };
    assert_eq!(
        broken_by(|it| it.webhooks.push(invented(it))),
        [Broken::HeardButNotCommitted]
    );
    assert_eq!(broken_by(|it| it.feed.reverse()), [Broken::HeardOutOfOrder]);
}

#[test]
fn a_late_answer_is_caught_unless_its_own_instance_was_stopped() {
    let late_while_stopped = |instance| {
        move |it: &mut History| {
            let from = it.attempts[1].sent;
            it.attempts[1].took = REQUEST_TIMEOUT * 2;
            it.pauses.push(Pause {
                instance,
                from,
                until: from + REQUEST_TIMEOUT,
            });
        }
    };
    assert_eq!(broken_by(late_while_stopped(1)), [Broken::AnsweredLate]);
    assert_eq!(broken_by(late_while_stopped(0)), []);
}

#[test]
fn a_service_that_stays_down_is_caught() {
    assert_eq!(broken_by(|it| it.resumed = false), [Broken::DidNotResume]);
}
