//! Finds where the objects that a call names are kept, and leaves it only the targets that have them.

use std::sync::Arc;

use orkas_gateway_core::error::{ErrorKind, GatewayError};
use orkas_gateway_core::key::Caller;
use orkas_gateway_core::protocol::object::{ObjectKind, ObjectRef};
use orkas_shared::tokens::Tokens;

use crate::ownership::{Origin, Origins};
use crate::pipeline::call::{Call, Candidate};

const MAX_QUOTED_ID_BYTES: usize = 128;

#[derive(Default)]
pub struct Affinity {
    /// Where the first of the recorded objects was made.
    pub home: Option<(ObjectKind, Arc<Origin>)>,
    /// What the provider adds to the input from its own store.
    pub input: Tokens,
}

pub async fn look_up(
    origins: &Origins,
    caller: &Caller,
    names: &[ObjectRef],
) -> Result<Affinity, GatewayError> {
    // With no keys there is no other key to keep out, and the provider knows best what exists.
    let is_guest = caller.guest != 0;
    let mut affinity = Affinity::default();
    for name in names {
        match origins.find(&caller.key, name).await {
            Ok(Some(origin)) => {
                affinity.input += Tokens(origin.tokens);
                affinity.home.get_or_insert((name.kind, origin));
            }
            _ if is_guest || name.kind == ObjectKind::Encrypted => break,
            Ok(None) => return Err(unknown(name)),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(affinity)
}

fn unknown(ObjectRef { kind, id }: &ObjectRef) -> GatewayError {
    let (kind, id) = (kind.name(), &id[..id.floor_char_boundary(MAX_QUOTED_ID_BYTES)]);
    ErrorKind::NoObject.error(format!("no {kind} {id:?} was made with this key through the gateway"))
}

impl Affinity {
    /// Other models of the same deployment can read what it keeps, so they remain as fallbacks.
    pub fn restrict_targets(&self, call: &mut Call) -> Result<(), GatewayError> {
        call.stored_input = self.input;
        let Some((kind, origin)) = &self.home else { return Ok(()) };
        let is_home = |candidate: &Candidate| candidate.target.provider.id == origin.deployment;
        // What a canary made is only there, whichever side this call fell on, and even after a rollback.
        if let Some(canary) = &call.route.canary
            && *kind != ObjectKind::Encrypted
            && !call.candidates.iter().any(is_home)
        {
            call.candidates = Candidate::list(&call.config, &canary.candidate, &call.params.model, || 0);
        }
        if call.candidates.iter().any(is_home) {
            call.candidates.retain(is_home);
            call.candidates.sort_by_key(|candidate| candidate.label != origin.target);
        } else if *kind != ObjectKind::Encrypted {
            let (kind, home, model) = (kind.name(), &origin.deployment, &call.params.model);
            let message = format!("the {kind} is kept by provider {home:?}, which does not serve {model:?}");
            return Err(ErrorKind::InvalidRequest.error(message));
        }
        Ok(())
    }
}
