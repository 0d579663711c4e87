//! The header that lists extensions: those asked for in a request, and those activated in a reply.

use http::HeaderMap;

use super::{Text, Version};

/// The URIs that `headers` list, under either version's name.
pub fn listed(headers: &HeaderMap) -> impl Iterator<Item = Text> {
    let lists =
        [Version::V1, Version::V03].into_iter().flat_map(|version| headers.get_all(version.extensions_header()));
    let uris = lists.filter_map(|list| list.to_str().ok()).flat_map(|list| list.split(',')).map(str::trim);
    uris.filter(|uri| !uri.is_empty()).map(Text::new)
}
