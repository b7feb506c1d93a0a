//! From tokens to a syntax tree that is within the limits.
//!
//! The parser is sqlparser's. `dialect` teaches it more expressions, and `statements` more statements. It has no hook for
//! a clause, so `clauses` and `copy_options` rewrite those that it lacks, as tokens. `tokens` and `precedence` repair its
//! faults.

mod clauses;
mod copy_options;
mod dialect;
mod marks;
mod precedence;
mod statements;
mod tokens;

use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::sql::parser::{DFParser, DFParserBuilder, Statement};
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::tokenizer::TokenWithSpan;

use crate::{limits, script};
pub(crate) use dialect::POWER;
pub(crate) use marks::{BY_NAME, Exclusion, Mark};
pub(crate) use statements::{WholeRow, merge_keys};

pub(crate) fn parser(tokens: Vec<TokenWithSpan>) -> Result<DFParser<'static>> {
    limits::check_tokens(&tokens)?;
    let tokens = clauses::rewrite(copy_options::rewrite(tokens::mend(tokens)?)?)?;
    DFParserBuilder::new(tokens).with_dialect(&dialect::Swathe).with_recursion_limit(limits::PARSER_DEPTH).build()
}

/// Checks the limits and repairs precedence. Every parsed statement or expression goes through this.
pub(crate) fn prepare(tree: &mut (impl ast::Visit + ast::VisitMut)) -> Result<()> {
    limits::check_tree(tree)?;
    precedence::repair(tree);
    Ok(())
}

pub(crate) fn query_of(sql: &str) -> Result<ast::Query> {
    if let Statement::Statement(statement) = parse_tokens(script::tokenize(sql)?)?
        && let ast::Statement::Query(query) = *statement
    {
        return Ok(*query);
    }
    plan_err!("expected a query")
}

pub(crate) fn parse_tokens(tokens: Vec<TokenWithSpan>) -> Result<Statement> {
    let mut statements = parser(tokens)?.parse_statements()?;
    match (statements.pop_front(), statements.len()) {
        (Some(statement), 0) => Ok(statement),
        (None, _) => plan_err!("there is no statement to run"),
        (_, more) => plan_err!("expected one statement, and found {}; run them one at a time", more + 1),
    }
}
