//! Algorithms on a flow's graph. None of them recurses, so a long chain cannot overflow the stack.

use super::{Node, OnFailure};

/// Sorts the nodes topologically. Fails with a cycle, whose first node is also its last.
pub fn order(nodes: &[Node]) -> Result<Vec<usize>, Vec<usize>> {
    let mut unmet: Vec<usize> = nodes.iter().map(|node| node.follows().count()).collect();
    let mut order: Vec<usize> = (0..nodes.len()).filter(|&at| unmet[at] == 0).collect();
    let mut next = 0;
    while let Some(node) = order.get(next).map(|&at| &nodes[at]) {
        let alternate = if let OnFailure::Run(other) = node.on_failure { Some(other) } else { None };
        for after in node.dependents.iter().copied().chain(alternate) {
            unmet[after] -= 1;
            if unmet[after] == 0 {
                order.push(after);
            }
        }
        next += 1;
    }
    // Every node that is left depends on another that is left, so walking backwards must find a cycle.
    let (mut path, mut seen_at) = (Vec::new(), vec![None; nodes.len()]);
    let mut walker = unmet.iter().position(|&unmet| unmet > 0);
    while let Some(at) = walker {
        path.push(at);
        if let Some(first) = seen_at[at].replace(path.len() - 1) {
            return Err(path.split_off(first));
        }
        walker = nodes[at].follows().find(|&before| unmet[before] > 0);
    }
    Ok(order)
}

/// Returns for each `(reader, read)` whether `read` is upstream of `reader`.
///
/// One sweep handles 128 read nodes as a bit set, and covers only the nodes from them to their last reader.
pub fn upstream(nodes: &[Node], order: &[usize], pairs: &[(usize, usize)]) -> Vec<bool> {
    const LANES: usize = u128::BITS as usize;
    let mut place = vec![0; nodes.len()];
    for (position, &at) in order.iter().enumerate() {
        place[at] = position;
    }
    let mut answers = vec![false; pairs.len()];
    let mut sweeps = vec![Vec::new(); nodes.len().div_ceil(LANES)];
    for (pair, &(reader, read)) in pairs.iter().enumerate() {
        if nodes[reader].needs.binary_search(&read).is_ok() {
            answers[pair] = true;
        } else if place[read] < place[reader] {
            sweeps[place[read] / LANES].push(pair);
        }
    }
    for (sweep, asked) in sweeps.iter().enumerate() {
        let Some(last) = asked.iter().map(|&pair| place[pairs[pair].0]).max() else { continue };
        let first = sweep * LANES;
        let mut reached: Vec<u128> = Vec::with_capacity(last + 1 - first);
        for (lane, &at) in order[first..=last].iter().enumerate() {
            let before = nodes[at].follows().filter_map(|before| place[before].checked_sub(first));
            let own = if lane < LANES { 1 << lane } else { 0 };
            reached.push(before.fold(own, |all, before| all | reached[before]));
        }
        for &pair in asked {
            let (reader, read) = pairs[pair];
            answers[pair] = reached[place[reader] - first] >> (place[read] - first) & 1 == 1;
        }
    }
    answers
}
