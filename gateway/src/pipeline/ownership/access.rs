//! Decides whether a caller may reach what it names, and finds the deployment that keeps it.

use http::HeaderMap;
use orkas_gateway_core::config::Config;
use orkas_gateway_core::error::{ErrorKind, GatewayError};
use orkas_gateway_core::key::Caller;
use orkas_gateway_core::protocol::object::{ObjectKind, ObjectRef};
use orkas_gateway_core::protocol::references::{Reference, ReferenceKind, References};
use orkas_gateway_core::provider::headers::remove_credentials;
use orkas_shared::tokens::Tokens;

use crate::ownership::{Access, Origin, Ownership};
use crate::pipeline::call::{Call, Candidate};

const MAX_QUOTED_ID_BYTES: usize = 128;

pub struct Home {
    pub origin: Origin,
    /// A history must be continued at its home. For other objects the home is only preferred, since two
    /// providers in the configuration may be one account, and so it is for encrypted reasoning.
    history: Option<ObjectKind>,
}

#[derive(Default)]
pub struct Affinity {
    /// Where the first of the recorded objects was made.
    pub home: Option<Home>,
    /// What the provider adds to the input from its own store.
    pub input: Tokens,
    /// The objects that the caller may use only because the operator shares them.
    pub shared: Vec<Reference>,
}

/// Fails unless the caller may reach all of `references`.
pub async fn authorize(
    ownership: &Ownership,
    config: &Config,
    caller: &Caller,
    references: &References,
) -> Result<Affinity, GatewayError> {
    references.validate()?;
    // With no keys there is no other key to keep out, and the provider knows best what exists.
    let is_guest = caller.guest != 0;
    let mut affinity = Affinity::default();
    for (reference, count) in references.iter() {
        match reference.kind {
            ReferenceKind::History(kind) => {
                let object = ObjectRef { kind, id: reference.id.clone() };
                match ownership.origins.find(&caller.key, &object).await {
                    Ok(Some(origin)) => {
                        affinity.input += Tokens(origin.tokens) * count;
                        affinity.prefer(&origin, Some(kind));
                    }
                    _ if is_guest => break,
                    Ok(None) => return Err(not_found(reference)),
                    Err(error) => return Err(error.into()),
                }
            }
            _ if is_guest => break,
            ReferenceKind::Model => {}
            _ => affinity.add(reference, ownership.owners.access(config, &caller.key, reference).await)?,
        }
    }
    Ok(affinity)
}

pub fn not_found(Reference { kind, id }: &Reference) -> GatewayError {
    let id = &id[..id.floor_char_boundary(MAX_QUOTED_ID_BYTES)];
    match kind {
        ReferenceKind::History(kind) => {
            let error = if *kind == ObjectKind::Thread { ErrorKind::NoThread } else { ErrorKind::NoObject };
            error.error(format!("no {} {id:?} was made with this key through the gateway", kind.name()))
        }
        _ => ErrorKind::NoObject.error(format!(
            "this key has no object {id:?}, and the gateway's `shared_objects` does not share it"
        )),
    }
}

impl Affinity {
    fn add<E: Into<GatewayError>>(
        &mut self,
        reference: &Reference,
        access: Result<Access, E>,
    ) -> Result<(), GatewayError> {
        let needs_owner = !matches!(reference.kind, ReferenceKind::Mention | ReferenceKind::Reply);
        let details = match access {
            Ok(Access::AnotherKeys) => return Err(not_found(reference)),
            Ok(_) if !needs_owner => return Ok(()),
            Ok(Access::Unowned) => return Err(not_found(reference)),
            Ok(Access::Own(details)) => details,
            Ok(Access::Shared(details)) => {
                self.shared.push(reference.clone());
                details
            }
            // Agents name their last reply in every call, and the provider tells nothing of its text.
            Err(_) if reference.kind == ReferenceKind::Reply => return Ok(()),
            Err(error) => return Err(error.into()),
        };
        if let Some(deployment) = details.deployment.clone() {
            self.prefer(&Origin { deployment, ..Origin::default() }, None);
        }
        Ok(())
    }

    pub fn prefer(&mut self, origin: &Origin, history: Option<ObjectKind>) {
        self.home.get_or_insert_with(|| Home { origin: origin.clone(), history });
    }

    pub fn deployment(&self) -> Option<&str> {
        self.home.as_ref().map(|home| &*home.origin.deployment)
    }

    /// Leaves only the targets at the home deployment, if there are any, and returns whether there are.
    /// Its other models can read what it keeps, so they remain as fallbacks.
    pub fn keep_home(&self, candidates: &mut Vec<Candidate>) -> bool {
        let Some(Home { origin, .. }) = &self.home else { return false };
        let is_home = |candidate: &Candidate| candidate.target.provider.id == origin.deployment;
        if !candidates.iter().any(is_home) {
            return false;
        }
        candidates.retain(is_home);
        candidates.sort_by_key(|candidate| candidate.label != origin.target);
        true
    }

    /// Removes the client's own credential if the home of these objects did not get it when they were made.
    pub fn withhold_credential(&self, request: &mut HeaderMap) {
        if self.home.as_ref().is_some_and(|home| home.origin.is_without_credential) {
            remove_credentials(request);
        }
    }

    pub fn restrict_targets(&self, call: &mut Call) -> Result<(), GatewayError> {
        // A reply's usage sums every step of its hosted tools, but its history fits in the window.
        call.stored_input = self.input.min(call.first_model().window.unwrap_or(Tokens::MAX));
        if self.keep_home(&mut call.candidates) {
            return Ok(());
        }
        let Some(Home { origin, history }) = &self.home else { return Ok(()) };
        if *history == Some(ObjectKind::Encrypted) {
            return Ok(());
        }
        // What a canary made is only there, whichever side this call fell on, and even after a rollback.
        if let Some(canary) = &call.route.canary {
            let mut candidates = Candidate::list(&call.config, &canary.candidate, &call.params.model, || 0);
            Candidate::withhold_credential(&mut candidates, call.credential_recipient.as_deref());
            if self.keep_home(&mut candidates) {
                call.candidates = candidates;
                return Ok(());
            }
        }
        let Some(kind) = history else { return Ok(()) };
        // A client answers a lost thread by sending its whole conversation again.
        let error = if *kind == ObjectKind::Thread { ErrorKind::NoThread } else { ErrorKind::InvalidRequest };
        let (kind, home, model) = (kind.name(), &origin.deployment, &call.params.model);
        Err(error.error(format!("the {kind} is kept by provider {home:?}, which does not serve {model:?}")))
    }
}
