//! The names under which a model may be listed. No rule matches by prefix: `gpt-4-64k` is not `gpt-4`.

/// Yields `name`, and then what is left as each `vendor/` is taken off.
pub fn unqualified(name: &str) -> impl Iterator<Item = &str> {
    // Bounded, since each is hashed and a client chooses the name.
    std::iter::successors(Some(name), |name| Some(name.split_once('/')?.1)).take(5)
}

/// Returns `ft:BASE` for the fine-tuned model `ft:BASE:owner:suffix:id`.
pub fn without_owner(name: &str) -> &str {
    let base = name.strip_prefix("ft:").and_then(|rest| rest.split_once(':'));
    base.map_or(name, |(base, _)| &name[.."ft:".len() + base.len()])
}

/// Returns the model that `name` is a dated snapshot of.
pub fn without_date(name: &str) -> Option<&str> {
    ["-20##-##-##", "-20######", "@20######"].into_iter().find_map(|shape| {
        let (base, date) = name.split_at_checked(name.len().checked_sub(shape.len())?)?;
        let fits =
            |(own, wanted): (u8, u8)| if wanted == b'#' { own.is_ascii_digit() } else { own == wanted };
        date.bytes().zip(shape.bytes()).all(fits).then_some(base)
    })
}
