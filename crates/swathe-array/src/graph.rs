//! Walks and sends a graph of nodes, in which one node may be the input of many.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::node::Node;

/// Each node that `roots` depend on, once, and after its inputs. Only the inputs of nodes that it `enters` are followed.
pub(crate) fn inputs_first(roots: &[Arc<Node>], enters: impl Fn(&Node) -> bool) -> Vec<&Arc<Node>> {
    let (mut order, mut seen) = (Vec::new(), HashSet::new());
    let mut stack: Vec<_> = roots.iter().rev().map(|root| (root, false)).collect();
    while let Some((node, has_inputs)) = stack.pop() {
        if has_inputs {
            order.push(node);
        } else if seen.insert(node.id) {
            stack.push((node, true));
            stack.extend(node.inputs.iter().rev().filter(|_| enters(node)).map(|input| (input, false)));
        }
    }
    order
}

/// The nodes that a pass computes. Each node below them is sent once.
#[derive(Debug)]
pub(crate) struct Roots(pub Vec<Arc<Node>>);

impl Serialize for Roots {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let order = inputs_first(&self.0, |_| true);
        let places: HashMap<_, _> = order.iter().map(|node| node.id).zip(0_usize..).collect();
        let listed = |nodes: &[Arc<Node>]| nodes.iter().map(|node| places[&node.id]).collect::<Vec<_>>();
        (order.iter().map(|node| (node, listed(&node.inputs))).collect::<Vec<_>>(), listed(&self.0))
            .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Roots {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (listed, roots) = <(Vec<(Node, Vec<usize>)>, Vec<usize>)>::deserialize(deserializer)?;
        let pick = |nodes: &[Arc<Node>], places: Vec<usize>| {
            let found: Option<_> = places.into_iter().map(|place| nodes.get(place).cloned()).collect();
            found.ok_or_else(|| de::Error::custom("a node is missing"))
        };
        let mut nodes = Vec::new();
        for (mut node, inputs) in listed {
            node.inputs = pick(&nodes, inputs)?;
            nodes.push(Arc::new(node));
        }
        pick(&nodes, roots).map(Self)
    }
}
