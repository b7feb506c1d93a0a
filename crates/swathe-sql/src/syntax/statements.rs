//! MERGE as DuckDB and Spark write it too, and VACUUM with RETAIN.

use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::{
    Expr, Ident, Merge, MergeAction, MergeClause, MergeClauseKind, MergeInsertExpr, MergeInsertKind, MergeUpdateExpr,
    Statement, VacuumStatement,
};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{IsOptional, Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::tokens::{is_word, word};

type Parsed<T> = Result<T, ParserError>;

/// An action of MERGE that names no values. The tree has no field for it, so it is noted in the action's first token.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WholeRow {
    /// `UPDATE SET *`, `INSERT *`, or either with `BY NAME`.
    ByName,
    /// `UPDATE` or `INSERT` alone.
    ByPosition,
    /// `DO NOTHING`.
    Nothing,
}

impl WholeRow {
    const WORDS: [(Self, &str); 3] =
        [(Self::ByName, "NAME"), (Self::ByPosition, "POSITION"), (Self::Nothing, "NOTHING")];

    pub fn of(token: &AttachedToken) -> Option<Self> {
        Self::WORDS.into_iter().find(|(_, word)| is_word(&token.0.token, &[word])).map(|(kind, _)| kind)
    }

    fn token(self) -> AttachedToken {
        AttachedToken(TokenWithSpan::wrap(word(Self::WORDS[self as usize].1)))
    }
}

/// The keys, if a MERGE has `USING (keys)` in place of a condition.
pub(crate) fn merge_keys(on: &Expr) -> Option<&[Expr]> {
    let Expr::Prefixed { prefix, value } = on else { return None };
    if let (Expr::Tuple(keys), "USING") = (value.as_ref(), prefix.value.as_str()) { Some(keys) } else { None }
}

pub(super) fn parse(parser: &mut Parser) -> Option<Parsed<Statement>> {
    match parser.parse_one_of_keywords(&[Keyword::MERGE, Keyword::VACUUM])? {
        Keyword::MERGE => Some(merge(parser).map(Statement::Merge)),
        _ => Some(vacuum(parser).map(Statement::Vacuum)),
    }
}

/// Its `threshold` is the number of hours.
fn vacuum(parser: &mut Parser) -> Parsed<VacuumStatement> {
    let (table_name, mut threshold) = (Some(parser.parse_object_name(false)?), None);
    if parser.parse_keyword(Keyword::RETAIN) {
        threshold = Some(parser.parse_number_value()?);
        parser.expect_keyword(Keyword::HOURS)?;
    }
    let [full, sort_only, delete_only, reindex, recluster, boost] = [false; 6];
    Ok(VacuumStatement { full, sort_only, delete_only, reindex, recluster, table_name, threshold, boost })
}

fn merge(parser: &mut Parser) -> Parsed<Merge> {
    let (into, table) = (parser.parse_keyword(Keyword::INTO), parser.parse_table_factor()?);
    parser.expect_keyword(Keyword::USING)?;
    let source = parser.parse_table_factor()?;
    let on = match parser.expect_one_of_keywords(&[Keyword::ON, Keyword::USING])? {
        Keyword::ON => parser.parse_expr()?,
        _ => {
            let keys = parser.parse_parenthesized_column_list(IsOptional::Mandatory, false)?;
            let keys = Expr::Tuple(keys.into_iter().map(Expr::Identifier).collect());
            Expr::Prefixed { prefix: Ident::new("USING"), value: Box::new(keys) }
        }
    };
    let mut clauses = Vec::new();
    parser.expect_keyword(Keyword::WHEN)?;
    while clauses.is_empty() || parser.parse_keyword(Keyword::WHEN) {
        clauses.push(merge_clause(parser)?);
    }
    let (merge_token, optimizer_hints) = (AttachedToken::empty(), Vec::new());
    Ok(Merge { merge_token, optimizer_hints, into, table, source, on: Box::new(on), clauses, output: None })
}

fn merge_clause(parser: &mut Parser) -> Parsed<MergeClause> {
    use Keyword::{
        AND, BY, DELETE, DO, INSERT, MATCHED, NAME, NOT, NOTHING, POSITION, SET, SOURCE, TARGET, THEN, UPDATE,
    };
    let is_negated = parser.parse_keyword(NOT);
    parser.expect_keyword(MATCHED)?;
    let (clause_kind, actions): (_, &[_]) = match is_negated {
        false => (MergeClauseKind::Matched, &[UPDATE, DELETE, DO]),
        true if parser.parse_keywords(&[BY, SOURCE]) => (MergeClauseKind::NotMatchedBySource, &[UPDATE, DELETE, DO]),
        true if parser.parse_keywords(&[BY, TARGET]) => (MergeClauseKind::NotMatchedByTarget, &[INSERT, DO]),
        true => (MergeClauseKind::NotMatched, &[INSERT, DO]),
    };
    let predicate = parser.parse_keyword(AND).then(|| parser.parse_expr()).transpose()?;
    parser.expect_keyword(THEN)?;
    let (verb, none) = (parser.expect_one_of_keywords(actions)?, AttachedToken::empty);
    let has_values = verb == UPDATE && parser.parse_keyword(SET)
        || verb == INSERT && (parser.peek_token() == Token::LParen || parser.peek_keyword(Keyword::VALUES));
    let whole = match verb {
        DO => parser.expect_keyword(NOTHING).map(|_| Some(WholeRow::Nothing))?,
        DELETE => None,
        _ if parser.consume_token(&Token::Mul) || parser.parse_keywords(&[BY, NAME]) => Some(WholeRow::ByName),
        _ => (parser.parse_keywords(&[BY, POSITION]) || !has_values).then_some(WholeRow::ByPosition),
    };
    let token = whole.map_or_else(none, WholeRow::token);
    let action = match verb {
        DELETE => MergeAction::Delete { delete_token: token },
        INSERT => {
            let (mut columns, mut kind) = (Vec::new(), MergeInsertKind::Row);
            if whole.is_none() {
                columns = parser.parse_parenthesized_qualified_column_list(IsOptional::Optional, false)?;
                parser.expect_keyword(Keyword::VALUES)?;
                kind = MergeInsertKind::Values(parser.parse_values(false, false)?);
            }
            MergeAction::Insert(MergeInsertExpr {
                insert_token: token,
                columns,
                kind_token: none(),
                kind,
                insert_predicate: None,
            })
        }
        _ => {
            let assignments =
                if whole.is_some() { Vec::new() } else { parser.parse_comma_separated(Parser::parse_assignment)? };
            MergeAction::Update(MergeUpdateExpr {
                update_token: token,
                assignments,
                update_predicate: None,
                delete_predicate: None,
            })
        }
    };
    Ok(MergeClause { when_token: none(), clause_kind, predicate, action })
}
