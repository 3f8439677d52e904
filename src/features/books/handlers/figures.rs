//! What was held and what moved, as statements and periods show it.

use serde::Serialize;
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use crate::{
    domain::{Amount, Asset},
    features::books::rules::{Figures, FiguresByAsset},
};

/// Exact decimals, as text. `opening + funded - released - refunded - fees + adjustments = closing`.
/// Each is net of the period's reversals, so any may be negative.
#[skip_serializing_none]
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AssetFigures {
    asset: String,
    asset_issuer: Option<String>,
    opening: String,
    funded: String,
    /// To payees, after fees.
    released: String,
    refunded: String,
    fees: String,
    /// What recorded shares paid out beyond their escrows' amounts.
    adjustments: String,
    closing: String,
    /// With `steps`: the money held at the start, and at the end of each step.
    held: Option<Vec<String>>,
}

impl AssetFigures {
    pub fn all(assets: &FiguresByAsset) -> Vec<Self> {
        assets
            .iter()
            .map(|(asset, figures)| Self::of(asset, figures, None))
            .collect()
    }

    pub fn of(asset: &Asset, figures: &Figures, held: Option<&Vec<Amount>>) -> Self {
        Self {
            asset: asset.code.clone(),
            asset_issuer: asset.issuer.clone(),
            opening: figures.opening.to_string(),
            funded: figures.funded.to_string(),
            released: figures.released.to_string(),
            refunded: figures.refunded.to_string(),
            fees: figures.fees.to_string(),
            adjustments: figures.adjustments.to_string(),
            closing: figures.closing().to_string(),
            held: held.map(|held| held.iter().map(Amount::to_string).collect()),
        }
    }
}
