//! Lists that are written as text, as in `'[1, 2]'::INT[]` or `'{a,"b c"}'::TEXT[]`.

use datafusion::arrow::array::BooleanArray;
use datafusion::arrow::datatypes::DataType;
use swathe_core::builtin::Builtin;
use swathe_core::failure;

use super::rowwise::{builtin, map_rows, map_to_lists, takes, text_list};

/// The items, as text. An item that is itself a list keeps its brackets.
pub(crate) const LIST_ITEMS: Builtin = builtin!("list_items", |types| takes(types, 1, text_list()), |arguments, _| {
    map_to_lists(arguments, |[text], list| {
        let items = items(text).ok_or_else(|| failure!(Conversion, "'{text}' is not a list, such as [1, 2]"))?;
        list.extend(items.into_iter().map(unquoted));
        Ok(())
    })
});

/// Whether [`LIST_ITEMS`] takes the text.
pub(crate) const IS_LIST_TEXT: Builtin =
    builtin!("is_list_text", |types| takes(types, 1, DataType::Boolean), |arguments, _| {
        map_rows::<1, _, BooleanArray>(arguments, |[text]| Ok(Some(items(text).is_some())))
    });

fn items(text: &str) -> Option<Vec<&str>> {
    let within = |open, close| text.trim().strip_prefix(open)?.strip_suffix(close);
    let inside = within('[', ']').or_else(|| within('{', '}'))?;
    let (mut items, mut start, mut depth, mut quote, mut last) = (Vec::new(), 0, 0_usize, None, ',');
    let mut characters = inside.char_indices();
    while let Some((at, character)) = characters.next() {
        match (quote, character) {
            (Some(_), '\\') => _ = characters.next(),
            (Some(open), _) => quote = quote.filter(|_| open != character),
            // Any other is an apostrophe.
            (None, '"' | '\'') if matches!(last, ',' | '[' | '{' | ':') => quote = Some(character),
            (None, '[' | '{') => depth += 1,
            (None, ']' | '}') => depth = depth.checked_sub(1)?,
            (None, ',') if depth == 0 => items.push(inside[std::mem::replace(&mut start, at + 1)..at].trim()),
            _ => {}
        }
        last = if character.is_whitespace() { last } else { character };
    }
    items.extend((!inside.trim().is_empty()).then(|| inside[start..].trim()));
    (depth == 0 && quote.is_none()).then_some(items)
}

/// `None` for NULL. JSON's escapes are read, and any other backslash only protects the next character.
fn unquoted(item: &str) -> Option<String> {
    let Some(inside) = ['"', '\''].into_iter().find_map(|quote| item.strip_prefix(quote)?.strip_suffix(quote)) else {
        return (!item.eq_ignore_ascii_case("null")).then(|| item.into());
    };
    let mut characters = inside.chars();
    let next = || characters.next().and_then(|first| if first == '\\' { characters.next() } else { Some(first) });
    Some(serde_json::from_str(item).unwrap_or_else(|_| std::iter::from_fn(next).collect()))
}
