//! `${NAME}` and `${file:PATH}` in strings.

/// What a `${...}` stands for.
#[derive(Debug, Clone, Copy)]
pub(super) enum Reference<'a> {
    Variable(&'a str),
    File(&'a str),
}

/// Replaces each reference in `text` with what `lookup` gives, which is not expanded again.
///
/// `$${` is a literal `${`. So is the `${` of `${{`, which in a template is a dollar sign before an
/// expression. Any other `${` is an error, or a misspelled reference could become a password.
pub(super) fn expand(
    text: &str,
    mut lookup: impl FnMut(Reference<'_>) -> Result<String, String>,
) -> Result<String, String> {
    const MALFORMED: &str = "expected ${NAME} or ${file:PATH}; write $${ for a literal ${";
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        let escaped = before.strip_suffix('$');
        expanded.push_str(escaped.unwrap_or(before));
        if escaped.is_some() || after.starts_with(['{', '%']) {
            expanded.push_str("${");
            rest = after;
            continue;
        }
        let (name, after) = after.split_once('}').ok_or(MALFORMED)?;
        expanded.push_str(&lookup(match name.strip_prefix("file:") {
            Some(path) if !path.is_empty() => Reference::File(path),
            None if is_variable(name) => Reference::Variable(name),
            _ => return Err(MALFORMED.into()),
        })?);
        rest = after;
    }
    Ok(expanded + rest)
}

fn is_variable(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expanded(text: &str) -> Result<String, String> {
        expand(text, |reference| match reference {
            Reference::Variable(name) => Ok(format!("${{{name}_AGAIN}}")),
            Reference::File(path) => Ok(format!("<{path}>")),
        })
    }

    #[test]
    fn replaces_references_once_and_leaves_other_dollars() {
        for (text, expected) in [
            ("a${B}c${file:d/e}", "a${B_AGAIN}c<d/e>"),
            ("$.items[*] costs $5", "$.items[*] costs $5"),
            ("$${B}", "${B}"),
            ("pay ${{ input.total }}", "pay ${{ input.total }}"),
        ] {
            assert_eq!(expanded(text).unwrap(), expected);
        }
    }

    #[test]
    fn refuses_what_is_nearly_a_reference() {
        for text in ["${", "${}", "${KEY", "${MY-KEY}", "${KEY:-default}", "${ KEY }", "${file:}"] {
            assert!(expanded(text).is_err(), "{text}");
        }
    }
}
