//! sqlparser's generic dialect, with lambdas, list comprehensions, `IN` of a list, `**`, and PostgreSQL's precedence for
//! `||` and `->`.

use std::any::TypeId;

use datafusion::sql::sqlparser::ast::{
    Array, BinaryOperator, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList, FunctionArguments,
    Ident, LambdaFunction, LambdaFunctionParameter, LambdaSyntax, OneOrManyWithParens, Statement, UnaryOperator,
};
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect, Precedence};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::statements;
use super::tokens::is_word;

type Parsed<T> = Result<T, ParserError>;

/// The operator that raises to a power.
pub(crate) const POWER: &str = "**";

/// In a call of one of these, `x -> …` after the list is a lambda. Anywhere else it reads JSON.
#[rustfmt::skip]
const TAKE_LAMBDAS: &[&str] = &[
    "list_transform", "array_transform", "list_apply", "array_apply", "apply", "transform", "list_filter", "array_filter",
    "filter", "list_any_match", "array_any_match", "any_match", "exists", "forall", "list_reduce", "array_reduce", "reduce",
    "aggregate", "zip_with", "map_filter", "transform_keys", "transform_values",
];

#[derive(Debug)]
pub(super) struct Swathe;

macro_rules! enable {
    ($($feature:ident)*) => { $(fn $feature(&self) -> bool { true })* };
}

impl Dialect for Swathe {
    /// The parser allows some syntax by the dialect's type.
    fn dialect(&self) -> TypeId {
        GenericDialect.dialect()
    }

    fn is_identifier_start(&self, character: char) -> bool {
        GenericDialect.is_identifier_start(character)
    }

    fn is_identifier_part(&self, character: char) -> bool {
        GenericDialect.is_identifier_part(character)
    }

    // All that the generic dialect has, then NOTNULL and `MAP<…>`. What the binder does not honour, it refuses by name.
    enable! {
        supports_unicode_string_literal supports_partition_by_after_order_by supports_array_join_syntax
        supports_group_by_expr supports_group_by_with_modifier supports_left_associative_joins_without_parens
        supports_connect_by supports_match_recognize supports_pipe_operator supports_start_transaction_modifier
        supports_window_function_null_treatment_arg supports_dictionary_syntax
        supports_window_clause_named_window_reference supports_parenthesized_set_variables
        supports_select_wildcard_except support_map_literal_syntax allow_extract_custom allow_extract_single_quotes
        supports_extract_comma_syntax supports_create_view_comment_syntax supports_parens_around_table_factor
        supports_values_as_table_factor supports_create_index_with_clause supports_explain_with_utility_options
        supports_limit_comma supports_update_order_by supports_from_first_select supports_projection_trailing_commas
        supports_asc_desc_in_column_definition supports_try_convert supports_bitwise_shift_operators supports_comment_on
        supports_load_extension supports_named_fn_args_with_assignment_operator supports_struct_literal
        supports_empty_projections supports_nested_comments supports_multiline_comment_hints supports_user_host_grantee
        supports_string_escape_constant supports_array_typedef_with_brackets supports_match_against supports_set_names
        supports_comma_separated_set_assignments supports_filter_during_aggregation supports_select_wildcard_exclude
        supports_data_type_signed_suffix supports_interval_options supports_quote_delimited_string
        supports_select_wildcard_replace supports_select_wildcard_ilike supports_select_wildcard_rename
        supports_optimize_table supports_install supports_detach supports_prewhere supports_with_fill supports_limit_by
        supports_interpolate supports_settings supports_select_format supports_comment_optimizer_hint
        supports_constraint_keyword_without_name supports_key_column_option supports_comma_separated_trim
        supports_cte_without_as supports_select_item_multi_column_alias supports_xml_expressions
        supports_notnull_operator supports_map_literal_with_angle_brackets
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Parsed<u8>> {
        Some(Ok(match parser.peek_token_ref().token {
            Token::Arrow | Token::LongArrow | Token::HashArrow | Token::HashLongArrow => {
                self.prec_value(Precedence::DoubleColon) - 1
            }
            Token::AtArrow | Token::ArrowAt | Token::StringConcat => self.prec_value(Precedence::PlusMinus) - 1,
            Token::Mul if parser.peek_nth_token_ref(1).token == Token::Mul => self.prec_value(Precedence::AtTz) + 1,
            _ => return None,
        }))
    }

    fn parse_infix(&self, parser: &mut Parser, left: &Expr, precedence: u8) -> Option<Parsed<Expr>> {
        let op = if parser.consume_tokens(&[Token::Mul, Token::Mul]) {
            BinaryOperator::Custom(POWER.into())
        } else if parser.parse_keyword(Keyword::DIV) {
            BinaryOperator::MyIntegerDivide
        } else {
            return in_list_value(parser, left, precedence);
        };
        let left = Box::new(left.clone());
        Some(parser.parse_subexpr(precedence).map(|right| Expr::BinaryOp { left, op, right: Box::new(right) }))
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Parsed<Expr>> {
        if parser.consume_token(&Token::LBracket) {
            return Some(list(parser));
        }
        let ahead = |count| &parser.peek_nth_token_ref(count).token;
        let is_query = |token| is_word(token, &["select", "with", "from", "values"]) || *token == Token::LParen;
        (is_word(ahead(0), TAKE_LAMBDAS) && *ahead(1) == Token::LParen && !is_query(ahead(2)))
            .then(|| call_with_lambda(parser))
    }

    fn parse_statement(&self, parser: &mut Parser) -> Option<Parsed<Statement>> {
        statements::parse(parser)
    }
}

fn call(name: Ident, arguments: Vec<Expr>) -> Expr {
    let args = arguments.into_iter().map(|value| FunctionArg::Unnamed(FunctionArgExpr::Expr(value))).collect();
    Expr::Function(Function {
        name: name.into(),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList { duplicate_treatment: None, args, clauses: Vec::new() }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

fn lambda(names: Vec<Ident>, body: Expr) -> Expr {
    let names = names.into_iter().map(|name| LambdaFunctionParameter { name, data_type: None });
    let params = OneOrManyWithParens::Many(names.collect());
    Expr::Lambda(LambdaFunction { params, body: Box::new(body), syntax: LambdaSyntax::Arrow })
}

/// A call whose arguments after the first may be `lambda x: …`, `x -> …` or `(x, i) -> …`.
fn call_with_lambda(parser: &mut Parser) -> Parsed<Expr> {
    let parameters = |parser: &mut Parser| {
        let has_keyword = parser.parse_keyword(Keyword::LAMBDA);
        let has_brackets = parser.consume_token(&Token::LParen);
        let names = match has_keyword || has_brackets {
            true => parser.parse_comma_separated(Parser::parse_identifier)?,
            false => vec![parser.parse_identifier()?],
        };
        if has_brackets {
            parser.expect_token(&Token::RParen)?;
        }
        parser.expect_token(if has_keyword { &Token::Colon } else { &Token::Arrow }).map(|_| names)
    };
    let name = parser.parse_identifier()?;
    parser.expect_token(&Token::LParen)?;
    let mut arguments = vec![parser.parse_expr()?];
    while parser.consume_token(&Token::Comma) {
        let (names, value) = (parser.maybe_parse(parameters)?, parser.parse_expr()?);
        arguments.push(if let Some(names) = names { lambda(names, value) } else { value });
    }
    parser.expect_token(&Token::RParen).map(|_| call(name, arguments))
}

/// `value [NOT] IN list`, where no round bracket follows. As in DuckDB, it is `contains(list, value)`.
fn in_list_value(parser: &mut Parser, value: &Expr, precedence: u8) -> Option<Parsed<Expr>> {
    let ahead = |count| &parser.peek_nth_token_ref(count).token;
    let is_negated = is_word(ahead(0), &["not"]);
    let (operator, list) = (ahead(usize::from(is_negated)), ahead(usize::from(is_negated) + 1));
    if !is_word(operator, &["in"]) || *list == Token::LParen || is_word(list, &["unnest"]) {
        return None;
    }
    (0..=usize::from(is_negated)).for_each(|_| parser.advance_token());
    let test = |list| {
        let has = call(Ident::new("contains"), vec![list, value.clone()]);
        if is_negated {
            Expr::Nested(Box::new(Expr::UnaryOp { op: UnaryOperator::Not, expr: Box::new(has) }))
        } else {
            has
        }
    };
    Some(parser.parse_subexpr(precedence).map(test))
}

/// What follows the bracket of `[a, b]`, or of `[value FOR x IN list IF condition]`.
fn list(parser: &mut Parser) -> Parsed<Expr> {
    let mut items = parser.parse_comma_separated0(Parser::parse_expr, Token::RBracket)?;
    let value = if items.len() == 1 && parser.parse_keyword(Keyword::FOR) {
        let name = parser.parse_identifier()?;
        parser.expect_keyword(Keyword::IN)?;
        let mut list = parser.parse_expr()?;
        if parser.parse_keyword(Keyword::IF) {
            list = call(Ident::new("list_filter"), vec![list, lambda(vec![name.clone()], parser.parse_expr()?)]);
        }
        call(Ident::new("list_transform"), vec![list, lambda(vec![name], items.remove(0))])
    } else {
        Expr::Array(Array { elem: items, named: false })
    };
    parser.expect_token(&Token::RBracket).map(|_| value)
}
