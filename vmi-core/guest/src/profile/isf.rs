//! Volatility 3's intermediate symbol format.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::Path;

use base64::Engine;
use serde::Deserialize;
use uw_record::Escaped;

use super::types::MemberOffset;
use super::{Profile, Symbols, Types};
use crate::bytes::until_nul;

/// The latest major version that is read.
pub const VERSION: u32 = 6;

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct IsfName<'a>(#[serde(borrow)] Cow<'a, str>);

/// Read apart from the rest, which a later version may lay out otherwise.
#[derive(Deserialize)]
struct VersionedIsf {
    metadata: Metadata,
}

#[derive(Deserialize)]
struct Metadata {
    format: String,
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a")]
struct Document<'a> {
    base_types: BTreeMap<IsfName<'a>, BaseType>,
    user_types: BTreeMap<IsfName<'a>, UserType<'a>>,
    enums: BTreeMap<IsfName<'a>, Enum<'a>>,
    symbols: BTreeMap<IsfName<'a>, IsfSymbol<'a>>,
}

#[derive(Deserialize)]
struct BaseType {
    size: u32,
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a")]
struct UserType<'a> {
    size: u32,
    fields: BTreeMap<IsfName<'a>, Field<'a>>,
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a")]
struct Field<'a> {
    offset: i64,
    #[serde(default)]
    anonymous: bool,
    r#type: Reference<'a>,
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a")]
struct Reference<'a> {
    kind: IsfName<'a>,
    name: Option<IsfName<'a>>,
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a")]
struct Enum<'a> {
    constants: BTreeMap<IsfName<'a>, serde_json::Number>,
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a")]
struct IsfSymbol<'a> {
    address: u64,
    constant_data: Option<IsfName<'a>>,
}

/// The format's major version, if it is one that we do not know. Minor versions only add.
pub fn later_version(json: &[u8]) -> Option<u32> {
    let format = serde_json::from_slice::<VersionedIsf>(json).ok()?.metadata.format;
    format.split('.').next()?.parse().ok().filter(|&major| major > VERSION)
}

/// Reads a profile, or says what is wrong with it.
pub fn parse(path: &Path, json: &[u8]) -> Result<Profile, String> {
    let document: Document<'_> = serde_json::from_slice(json).map_err(|error| {
        // serde quotes the value that it did not expect, however long.
        let text = error.to_string();
        Escaped(&text.as_bytes()[..text.len().min(200)]).to_string()
    })?;
    if document.base_types.get(&IsfName("pointer".into())).is_none_or(|pointer| pointer.size != 8) {
        return Err("its pointers are not 64 bits wide".into());
    }
    let banner = banner(&document).ok_or("it has no linux_banner to tell its build by")?;
    let mut symbols = Symbols::default();
    for (name, symbol) in &document.symbols {
        symbols.add(name.0.as_bytes(), symbol.address, true);
    }
    Ok(Profile { path: path.to_owned(), banner, symbols, types: types(&document) })
}

fn banner(document: &Document<'_>) -> Option<Vec<u8>> {
    let encoded = document.symbols.get(&IsfName("linux_banner".into()))?.constant_data.as_ref()?;
    let decoded = base64::engine::general_purpose::STANDARD.decode(encoded.0.as_bytes()).ok()?;
    let banner = until_nul(&decoded).trim_ascii_end();
    (banner.starts_with(b"Linux version ") && banner.len() < 1024).then(|| banner.to_vec())
}

fn types(document: &Document<'_>) -> Types {
    let mut types = Types::with_names(vec![0]);
    let order: Vec<_> = document.user_types.keys().collect();
    for (name, record) in &document.user_types {
        let name = types.add_name(&name.0);
        types.add_record(name, record.size);
        for (name, field) in &record.fields {
            let Ok(offset) = u32::try_from(field.offset) else { continue };
            let Reference { kind, name: inner } = &field.r#type;
            let inner = inner.as_ref().filter(|_| matches!(&*kind.0, "struct" | "union"));
            let record = inner.and_then(|inner| Some(order.binary_search(&inner).ok()? as u32));
            let name = if field.anonymous { 0 } else { types.add_name(&name.0) };
            types.add_member(MemberOffset { name, offset, record });
        }
    }
    for (name, value) in document.enums.values().flat_map(|listed| &listed.constants) {
        if let Some(value) = value.as_i64() {
            let name = types.add_name(&name.0);
            types.add_constant(name, value as u32);
        }
    }
    types
}
