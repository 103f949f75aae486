//! Spells an enum's variant, such as a status or a role, as the API does.

pub fn enum_name(variant: &impl serde::Serialize) -> String {
    serde_json::json!(variant).as_str().unwrap_or_default().to_owned()
}
