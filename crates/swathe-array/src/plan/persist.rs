//! Keeps an array's blocks for later statements, and makes them again if a worker is lost.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::{exec_err, plan_err};
use datafusion::error::Result;

use super::Planner;
use crate::Array;
use crate::graph::inputs_first;
use crate::node::{Held, Node, Op, Persisted};
use crate::region::whole;

/// An array that is made from a longer chain of persisted arrays keeps no lineage, so that a loop does not build one for ever.
const MAX_DEPTH: usize = 100;

/// A copy of `root` that keeps no persisted array's blocks alive, and the longest chain of such arrays in it.
fn released(root: &Arc<Node>) -> (Arc<Node>, usize) {
    let (mut copies, mut depth) = (HashMap::<u64, Arc<Node>>::new(), 0);
    for node in inputs_first(std::slice::from_ref(root), |_| true) {
        let copy = match &node.op {
            Op::Persisted(earlier) => {
                depth = depth.max(earlier.depth + 1);
                node.like(Op::Persisted(Persisted { _kept: None, ..earlier.clone() }), Vec::new())
            }
            _ => node.reading(node.inputs.iter().map(|input| Arc::clone(&copies[&input.id])).collect(), false),
        };
        copies.insert(node.id, copy);
    }
    (Arc::clone(&copies[&root.id]), depth)
}

impl Planner<'_> {
    /// Computes `array`, and gives one that reads the stored result. It has the same blocks and map.
    pub async fn persist(&self, array: &Array) -> Result<Array> {
        let node = array.mapped.as_ref().map_or(&array.node, |(_, packed)| packed);
        let kept = Arc::new(Held::new(self.all_stored(node).await?));
        self.check_sources()?;
        let lineage = self.lowering.has_workers().then(|| released(node)).filter(|(_, depth)| *depth <= MAX_DEPTH);
        let (held, depth) = (Arc::downgrade(&kept), lineage.as_ref().map_or(0, |(_, depth)| *depth));
        let persisted =
            Persisted { id: node.id, _kept: Some(kept), held, lineage: lineage.map(|(node, _)| node), depth };
        let node = node.like(Op::Persisted(persisted), Vec::new());
        match array.maps() {
            Some(maps) => Array::unpacked(maps.to_vec(), node),
            None => Ok(node.into()),
        }
    }

    pub(super) async fn all_stored(&self, node: &Arc<Node>) -> Result<Arc<Node>> {
        let lowered = self.lower(node).await?;
        if node.size() == 0 || matches!(lowered.op, Op::Stored(..)) {
            return Ok(lowered);
        }
        self.stored(&lowered, &whole(&node.shape)).await
    }

    pub(super) async fn persisted(&self, persisted: &Persisted) -> Result<Arc<Node>> {
        let Some(held) = persisted.held.upgrade() else {
            let known = self.rebuilt.lock().get(&persisted.id).cloned();
            let node = match known {
                Some(node) => node,
                None => self.rebuild(persisted).await?,
            };
            self.rebuilt.lock().insert(persisted.id, Arc::clone(&node));
            return Ok(node);
        };
        let mut node = held.lock().await;
        if let Op::Stored(_, pieces, lease) = &node.op {
            if !self.lowering.owns(lease) {
                return plan_err!("a persisted array belongs to another session; collect or write it there");
            }
            if !self.lowering.still_has(pieces).await {
                *node = self.rebuild(persisted).await?;
            }
        }
        Ok(Arc::clone(&node))
    }

    async fn rebuild(&self, persisted: &Persisted) -> Result<Arc<Node>> {
        match &persisted.lineage {
            Some(lineage) => self.all_stored(lineage).await,
            None => exec_err!(
                "a worker has been lost with part of an array that comes from too long a chain of persisted ones; make it again, or write it to Zarr on the way"
            ),
        }
    }
}
