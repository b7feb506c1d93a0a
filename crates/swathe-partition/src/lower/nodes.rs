//! A node's partitions, with only the columns that are wanted of it.

use std::sync::Arc;

use datafusion::common::Column;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, TableScan};

use super::Lowering;
use super::parts::Parts;
use crate::node::{Node, Operation, Step, Target};
use crate::run;

impl Operation {
    /// Each use of a column of its input.
    fn columns(&mut self) -> Vec<&mut usize> {
        match self {
            Self::Repartition(Target::Hash(columns, _)) => columns.iter_mut().collect(),
            Self::Repartition(Target::Range(keys, _)) => keys.iter_mut().map(|key| &mut key.column).collect(),
            Self::Repartition(Target::Divided(divisions)) => {
                divisions.keys.iter_mut().map(|key| &mut key.column).collect()
            }
            Self::Ordered(calls) => calls.iter_mut().flat_map(|(_, arguments)| arguments).collect(),
            Self::Repartition(_) | Self::Sample(..) | Self::AsTheyAre | Self::Call(..) => Vec::new(),
        }
    }
}

impl Lowering<'_> {
    pub(super) async fn node(&self, node: &Node, scan: &TableScan) -> Result<Parts> {
        let all = || (0..node.schema.fields().len()).collect::<Vec<_>>();
        let wanted = scan.projection.clone().unwrap_or_else(all);
        let (parts, made) = match &node.step {
            Step::Persisted(persisted) => (self.persisted(persisted).await?, all()),
            Step::Over(input, Operation::Call(function, calling)) => {
                let parts = self.lower(&self.host.optimize(&self.state, input)?).await?.renamed(input.schema().inner());
                (self.call(parts, function, calling).await?, all())
            }
            Step::Over(input, operation) => self.passing_on(node, input, operation.clone(), &wanted).await?,
        };
        let parts = self.pruned(parts.renamed(&Arc::new(node.schema.project(&made)?)), &scan.filters);
        let columns: Vec<_> = wanted.iter().filter_map(|column| made.binary_search(column).ok()).collect();
        Ok(parts.picked(&columns, scan.projected_schema.inner()))
    }

    /// With which of the node's columns they have, in order.
    async fn passing_on(
        &self,
        node: &Node,
        input: &LogicalPlan,
        mut operation: Operation,
        wanted: &[usize],
    ) -> Result<(Parts, Vec<usize>)> {
        let width = input.schema().fields().len();
        if let Operation::Ordered(calls) = &mut operation {
            let mut column = width..;
            calls.retain(|_| column.next().is_some_and(|column| wanted.contains(&column)));
        }
        // Where a size cuts must not depend on what is read afterwards.
        let weighed = if matches!(operation, Operation::Repartition(Target::Size(_))) { 0..width } else { 0..0 };
        let mut made: Vec<_> =
            operation.columns().into_iter().map(|at| *at).chain(wanted.iter().copied()).chain(weighed).collect();
        made.sort_unstable();
        made.dedup();
        operation.columns().into_iter().for_each(|column| *column = made.partition_point(|other| other < column));

        let read = made.iter().take_while(|column| **column < width);
        let read = read.map(|column| Expr::from(Column::from(input.schema().qualified_field(*column))));
        let narrowed = LogicalPlan::Projection(Projection::try_new(read.collect(), Arc::new(input.clone()))?);
        let parts = self.lower(&self.host.optimize(&self.state, &narrowed)?).await?;
        let schema = Arc::new(node.schema.project(&made)?);
        let parts = match operation {
            Operation::Repartition(target) => self.repartition(parts, target).await?,
            Operation::Ordered(calls) if !calls.is_empty() => self.ordered(parts, &calls, &schema).await?,
            Operation::Sample(fraction, seed) => {
                parts.then(&schema, run::Step::Sample { fraction, seed }).thinned().told(format!("sample: {fraction}"))
            }
            Operation::Ordered(_) | Operation::AsTheyAre | Operation::Call(..) => parts,
        };
        Ok((parts, made))
    }
}
