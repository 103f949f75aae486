//! How many tokens a model makes of an image.

use orkas_shared::tokens::Tokens;
use serde::Deserialize;

const MAX_TILES: u64 = 8;
const PATCH_PIXELS: u64 = 32;
/// The most patches at `detail: high`. A model that takes more than this also shrinks an image at `detail: low`.
const MAX_HIGH_DETAIL_PATCHES: u64 = 2500;
const MAX_LOW_DETAIL_PATCHES: u64 = 256;
const PIXELS_PER_TOKEN: u64 = 750;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum ImageTokens {
    /// The image is shrunk to at most 2048 by 768 pixels, and cut into tiles of 512.
    Tiles { base: u16, each: u16 },
    /// The image is shrunk to at most `max` patches of 32 pixels, and each takes `percent` of a token.
    Patches { max: u16, percent: u16 },
    /// The image takes a token for each 750 pixels, and is shrunk to at most `max` tokens.
    Area { max: u16 },
}

impl ImageTokens {
    pub const OPENAI: Self = Self::Tiles { base: 85, each: 170 };
    pub const ANTHROPIC: Self = Self::Area { max: 1600 };

    /// `size` is the width and height in pixels. An image of unknown size costs the most at high detail.
    pub fn count(self, size: Option<(u64, u64)>, detail: &str) -> Tokens {
        Tokens(match self {
            Self::Tiles { base, .. } if detail == "low" => base.into(),
            Self::Tiles { base, each } => u64::from(base) + u64::from(each) * size.map_or(MAX_TILES, tiles),
            Self::Patches { max, percent } => {
                let max = match (detail, u64::from(max)) {
                    ("low", MAX_HIGH_DETAIL_PATCHES..) => MAX_LOW_DETAIL_PATCHES,
                    ("high", max) => max.min(MAX_HIGH_DETAIL_PATCHES),
                    (_, max) => max,
                };
                let patches = size.map_or(MAX_HIGH_DETAIL_PATCHES, |(width, height)| {
                    width.div_ceil(PATCH_PIXELS).saturating_mul(height.div_ceil(PATCH_PIXELS))
                });
                (patches.min(max) * u64::from(percent)).div_ceil(100)
            }
            Self::Area { max } => {
                let area = size.map_or(u64::MAX, |(width, height)| width.saturating_mul(height));
                area.div_ceil(PIXELS_PER_TOKEN).min(max.into())
            }
        })
    }
}

fn tiles((width, height): (u64, u64)) -> u64 {
    let (long, short) = (width.max(height) as f64, width.min(height) as f64);
    let scale = (2048.0 / long).min(768.0 / short).min(1.0);
    [long, short].iter().map(|side| ((side * scale).round() as u64).div_ceil(512).max(1)).product()
}
