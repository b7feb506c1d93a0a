//! Parts of a program's expression that get their meaning from the binder, once the columns' types are known.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::plan_err;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature, Volatility,
};

static ANY_ARGUMENTS: Signature =
    Signature { type_signature: TypeSignature::UserDefined, volatility: Volatility::Volatile, parameter_names: None };

/// A call that is never evaluated.
#[derive(Debug, PartialEq, Eq, Hash)]
pub enum Unbound {
    /// An expression in SQL, whose `$1`, `$2` and so on are the call's arguments.
    Sql(String),
    /// The column with exactly this name, or else the one that SQL would take the name for.
    Column(String),
}

impl Unbound {
    /// The expression that stands for this.
    pub fn call(self, arguments: Vec<Expr>) -> Expr {
        ScalarUDF::from(self).call(arguments)
    }

    /// What `expr` stands for, with its arguments.
    pub fn of(expr: &Expr) -> Option<(&Self, &[Expr])> {
        let Expr::ScalarFunction(call) = expr else { return None };
        Some((call.func.inner().downcast_ref()?, &call.args))
    }

    /// Whether any part of `expr` is unbound.
    pub fn is_in(expr: &Expr) -> bool {
        expr.exists(|part| Ok(Self::of(part).is_some())).unwrap_or(false)
    }
}

impl ScalarUDFImpl for Unbound {
    fn name(&self) -> &str {
        let (Self::Sql(text) | Self::Column(text)) = self;
        text
    }

    fn signature(&self) -> &Signature {
        &ANY_ARGUMENTS
    }

    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        Ok(given.to_vec())
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        plan_err!("{} cannot be used here; make a column of it first", self.name())
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        plan_err!("{} has not been bound", self.name())
    }
}
