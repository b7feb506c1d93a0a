//! Rewrites the options of COPY as DuckDB and PostgreSQL have them, `(FORMAT csv, HEADER)`, to `OPTIONS ('format' 'csv', …)`.

use datafusion::error::Result;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{IsOptional, Parser};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::tokens::{first_code, is_word, word};

pub(super) fn rewrite(mut tokens: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>> {
    if !is_word(first_code(&tokens), &["copy", "explain"]) {
        return Ok(tokens);
    }
    let is_target = |at: &usize| {
        is_word(&tokens[*at].token, &["to"]) && matches!(first_code(&tokens[at + 1..]), Token::SingleQuotedString(_))
    };
    let Some(start) = (0..tokens.len()).rfind(is_target) else { return Ok(tokens) };
    let mut parser = Parser::new(&GenericDialect).with_tokens_with_locations(tokens[start..].to_vec());
    let mut written = vec![parser.next_token().token, parser.next_token().token];
    let _ = parser.parse_keyword(Keyword::WITH);
    if !parser.consume_token(&Token::LParen) {
        return Ok(tokens);
    }
    let mut options = Vec::new();
    while options.is_empty() && written.len() == 2 || parser.consume_token(&Token::Comma) {
        let name = parser.parse_identifier()?.value.to_ascii_lowercase();
        if name == "partition_by" {
            let columns = match parser.peek_token().token {
                Token::LParen => parser.parse_parenthesized_column_list(IsOptional::Mandatory, false)?,
                _ => vec![parser.parse_identifier()?],
            };
            let columns = columns.iter().map(|name| vec![Token::make_word(&name.value, name.quote_style.map(|_| '"'))]);
            written.extend([word("PARTITIONED"), word("BY")].into_iter().chain(bracketed(columns.collect())));
            continue;
        }
        let value = match parser.peek_token().token {
            Token::Comma | Token::RParen => "true".into(),
            Token::Number(..) => parser.next_token().to_string(),
            _ => parser.parse_identifier()?.value,
        };
        let is_on = ["true", "1"].contains(&value.to_ascii_lowercase().as_str());
        let mode = |mode: &str| ("mode".into(), if is_on { mode } else { "error" }.into());
        options.push(match name.as_str() {
            "overwrite" | "append" => mode(&name),
            "overwrite_or_ignore" => mode("overwrite_partitions"),
            _ => (name, value),
        });
    }
    parser.expect_token(&Token::RParen)?;
    if written.len() == 2 {
        // With no partitions, that mode replaces the file.
        options
            .iter_mut()
            .filter(|(_, value)| value == "overwrite_partitions")
            .for_each(|(_, value)| *value = "overwrite".into());
    }
    if !options.is_empty() {
        let pairs = options.into_iter().map(|(name, value)| [name, value].map(Token::SingleQuotedString).into());
        written.extend([word("OPTIONS")].into_iter().chain(bracketed(pairs.collect())));
    }
    let span = tokens[start].span;
    tokens.splice(start..start + parser.index(), written.into_iter().map(|token| TokenWithSpan::new(token, span)));
    Ok(tokens)
}

fn bracketed(items: Vec<Vec<Token>>) -> Vec<Token> {
    [vec![Token::LParen], items.join(&Token::Comma), vec![Token::RParen]].concat()
}
