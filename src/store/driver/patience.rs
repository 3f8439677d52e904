//! Long work outlasts a failover.
//!
//! A close or a round of reconciliation takes many steps. If one failed step made it start again,
//! large books would never be got through while MongoDB is unsteady.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};

use super::error::StoreError;

/// Ten more attempts, with pauses of 13 s in all.
pub(super) const PATIENT_RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_secs(2))
    .with_max_times(10);

/// Repeats the step while MongoDB is unavailable. Making it twice must be harmless.
pub async fn patiently<T, Step: Future<Output = Result<T, StoreError>>>(
    step: impl FnMut() -> Step,
) -> Result<T, StoreError> {
    step.retry(PATIENT_RETRIES)
        .when(|error| matches!(error, StoreError::Unavailable(_)))
        .await
}
