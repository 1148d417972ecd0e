//! Bytes as C string literals. Only printable ASCII comes out.

use std::fmt::{self, Display, Formatter, Write};

use uw_record::Detail;

/// Which strings are written in hexadecimal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum HexStrings {
    #[default]
    None,
    /// strace's `-x`: those that have a byte which is neither printable nor white space.
    NonAscii,
    /// strace's `-xx`.
    All,
}

/// Shows bytes between double quotes.
pub struct Quoted<'a>(pub &'a [u8], pub HexStrings);

impl<'a> Quoted<'a> {
    /// The string in a field of fixed size.
    pub fn until_nul(field: &'a [u8], hex: HexStrings) -> Self {
        Self(field.split(|byte| *byte == 0).next().unwrap_or_default(), hex)
    }
}

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        escape(f, self.0, b"", self.1)?;
        f.write_char('"')
    }
}

/// What follows a descriptor: `</etc/passwd>` or `</tmp/x>(deleted)`.
pub struct Bracketed<'a> {
    pub path: &'a [u8],
    pub detail: Option<Detail<'a>>,
    pub hex: HexStrings,
}

impl Display for Bracketed<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let deleted = self.path.strip_suffix(b" (deleted)");
        f.write_char('<')?;
        match self.detail {
            Some(Detail::Socket { protocol, ends, name }) => {
                escape(f, protocol, b"<>", HexStrings::None)?;
                f.write_str(":[")?;
                escape(f, ends, b"", HexStrings::None)?;
                match name {
                    [] => {}
                    [0, name @ ..] => write!(f, ",@{}", Quoted(name, self.hex))?,
                    path => write!(f, ",{}", Quoted::until_nul(path, self.hex))?,
                }
                f.write_char(']')?;
            }
            _ => escape(f, deleted.unwrap_or(self.path), b"<>", self.hex)?,
        }
        if let Some(Detail::Device { is_block, major, minor }) = self.detail {
            write!(f, "<{} {major}:{minor}>", if is_block { "block" } else { "char" })?;
        }
        f.write_str(if deleted.is_some() { ">(deleted)" } else { ">" })
    }
}

fn escape(f: &mut Formatter<'_>, bytes: &[u8], reserved: &[u8], hex: HexStrings) -> fmt::Result {
    let is_text = || bytes.iter().all(|byte| matches!(byte, b'\t'..=b'\r' | b' '..=b'~'));
    if hex == HexStrings::All || (hex == HexStrings::NonAscii && !is_text()) {
        return bytes.iter().try_for_each(|byte| write!(f, "\\x{byte:02x}"));
    }
    for (index, &byte) in bytes.iter().enumerate() {
        match byte {
            b'"' | b'\\' => write!(f, "\\{}", byte as char),
            b'\t'..=b'\r' => write!(f, "\\{}", b"tnvfr"[usize::from(byte - b'\t')] as char),
            b' '..=b'~' if !reserved.contains(&byte) => f.write_char(byte as char),
            // A short escape would swallow the digit that follows it.
            _ if matches!(bytes.get(index + 1), Some(b'0'..=b'7')) => write!(f, "\\{byte:03o}"),
            _ => write!(f, "\\{byte:o}"),
        }?;
    }
    Ok(())
}
