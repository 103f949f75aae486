//! Which of a provider's deployments a call tries first. Weighted rendezvous hashing needs no shared
//! state, and when a deployment comes or goes, only its own conversations move.

use orkas_gateway_core::provider::{Provider, Target};
use twox_hash::XxHash3_64;

/// Keeps the route's order, and puts each target's deployments in this conversation's.
pub fn order<T>(items: &mut [T], target: impl Fn(&T) -> &Target, conversation: u64) {
    items.sort_by(|a, b| {
        let (a, b) = (target(a), target(b));
        let score = |target: &Target| score(&target.provider, conversation);
        a.position.cmp(&b.position).then_with(|| score(b).total_cmp(&score(a)))
    });
}

/// Highest with a chance in proportion to the weight.
fn score(deployment: &Provider, conversation: u64) -> f64 {
    let hash = XxHash3_64::oneshot_with_seed(conversation, deployment.id.as_bytes());
    let between_0_and_1 = ((hash >> 12) as f64 + 0.5) / (1u64 << 52) as f64;
    f64::from(deployment.weight) / -between_0_and_1.ln()
}

#[cfg(test)]
mod tests {
    use orkas_shared::config::Source;

    use super::*;

    fn first_choices(deployments: &str) -> Vec<String> {
        let text = format!(
            "providers: {{ p: {{ preset: vllm, deployments: {deployments} }}, q: {{ preset: vllm }} }}\n\
             routes: [{{ model: m, targets: [p, q] }}]"
        );
        let config = crate::loader::from_source(
            &Source::parse("g.yaml", &text).unwrap(),
            None,
            &mut Default::default(),
        )
        .unwrap();
        let mut targets = config.routes[0].targets.clone();
        let first = |conversation: u64| {
            order(&mut targets, |target| target, XxHash3_64::oneshot(&conversation.to_le_bytes()));
            assert_eq!(targets.last().unwrap().provider.id, "q");
            targets[0].provider.id.clone()
        };
        (0..4000).map(first).collect()
    }

    #[test]
    fn shares_follow_weights_and_a_new_deployment_moves_only_what_it_takes() {
        let before = first_choices("{ a: { weight: 3 }, b: {}, drained: { weight: 0 } }");
        let share = |id: &str| before.iter().filter(|first| *first == id).count();
        assert!((2900..3100).contains(&share("p:a")), "{}", share("p:a"));
        assert_eq!(share("p:drained"), 0);

        let after = first_choices("{ a: { weight: 3 }, b: {}, c: {} }");
        assert!(before.iter().zip(&after).all(|(before, after)| before == after || after == "p:c"));
    }
}
