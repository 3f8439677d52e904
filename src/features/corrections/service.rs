//! The steps around a correction's write: the reads and checks before it, and the follow-up.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::time::Instant;

use super::{proof::check_correction, rules::Correct};
use crate::{
    domain::{Command, Evidence, Refusal},
    features::chain::Prover,
    service::{Error, EscrowService, Verified, Verifier, Written},
    store::Store,
};

#[derive(Clone)]
pub struct Corrections {
    pub escrow_service: Arc<EscrowService>,
    /// None unless payments are proved on chain.
    pub prover: Option<Arc<Prover>>,
}

impl Corrections {
    /// The usual service, with this correction's checks in place of the proof of a payment.
    pub fn service_for(&self, request: Correct) -> Arc<EscrowService> {
        let verifier = CorrectionVerifier {
            request,
            store: self.escrow_service.store.clone(),
            prover: self.prover.clone(),
        };
        Arc::new(self.escrow_service.verified_by(Arc::new(verifier)))
    }
}

struct CorrectionVerifier {
    request: Correct,
    store: Store,
    prover: Option<Arc<Prover>>,
}

impl CorrectionVerifier {
    /// Adds to the command the hashes that it restores and, under full proof, what the chain shows.
    async fn complete(&self, command: &Command, deadline: Instant) -> Result<Verified, Error> {
        let mut request = self.request.clone();
        let mut command = command.clone();

        // A hash that comes back is used up again, as it was when it was first reported.
        let escrows = &self.store.escrows;
        if let Some(escrow) = escrows.readable(command.escrow_id, deadline).await? {
            request.restored_hashes = request.hashes_to_restore(&escrow);
        }
        if command.evidence.is_none()
            && let Some(hash) = request.restored_hashes.first()
        {
            command.evidence = Some(Evidence::claimed(hash.clone(), None));
        }
        command.operation = request.clone().into_operation();

        let Some(prover) = &self.prover else {
            return Ok(Verified::Proceed {
                command: Box::new(command),
                before: None,
            });
        };

        let facts = self.store.writer.facts(&command, deadline).await?;
        let escrow = facts.escrow.clone()?.ok_or(Refusal::EscrowNotFound)?;
        if request.is_repeat(&escrow) {
            return Ok(Verified::Replay(Box::new(escrow)));
        }
        request.check_may_correct(&escrow)?;

        let command =
            check_correction(prover, &command, &request, &escrow, &facts, deadline).await?;
        Ok(Verified::Proceed {
            command: Box::new(command),
            before: Some(Box::new(escrow)),
        })
    }
}

impl Verifier for CorrectionVerifier {
    fn verify<'a>(
        &'a self,
        command: &'a Command,
        deadline: Instant,
    ) -> BoxFuture<'a, Result<Verified, Error>> {
        Box::pin(self.complete(command, deadline))
    }

    fn follow_up<'a>(
        &'a self,
        written: Written<'a>,
        deadline: Instant,
    ) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(async move {
            if let Some(prover) = &self.prover
                && let Some(before) = written.before
                && let Some(after) = written.after()
            {
                prover.follow_up_correction(before, after, deadline).await;
            }
            Ok(())
        })
    }
}
