//! The profiles in `config/`, built into the program so that `--profile` needs no file.

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Profile {
    Default,
    Coding,
    Classic,
}

impl Profile {
    pub fn name(self) -> &'static str {
        match self {
            Self::Default => "default",
            Self::Coding => "coding",
            Self::Classic => "classic",
        }
    }

    pub fn text(self) -> &'static str {
        match self {
            Self::Default => include_str!("../../../config/default.yaml"),
            Self::Coding => include_str!("../../../config/coding.yaml"),
            Self::Classic => include_str!("../../../config/classic.yaml"),
        }
    }
}
