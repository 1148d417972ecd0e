//! Where in its process a call came from.

/// The kind of code that a call came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum OriginClass {
    /// A system library, the loader or the vDSO.
    #[default]
    Libc,
    /// The main executable, or a library that is not the system's.
    Executable,
    /// Memory with no file behind it, or that the process can write to.
    Anonymous,
    /// A file's code, used for something that the file does not say.
    Mismatch,
}

impl OriginClass {
    /// Every class, in order.
    pub const ALL: [Self; 4] = [Self::Libc, Self::Executable, Self::Anonymous, Self::Mismatch];
}

/// Why a call is flagged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum OriginFlaw {
    /// The call returns to anonymous memory, a memfd or shared memory.
    Anonymous,
    /// The process can write to the code.
    Writable,
    /// The stub issues another number.
    Number,
    /// The stub's bytes are not those of its file.
    Patched,
    /// The file has no instruction that makes a call there.
    NoStub,
    /// The stub is to return to anonymous or writable memory, or to code that was written over.
    AnonymousCaller,
    /// The stub is to return to code that did not call it.
    NoCall,
}

impl OriginFlaw {
    /// The class of a call with this flaw.
    pub fn class(self) -> OriginClass {
        match self {
            Self::Anonymous | Self::Writable | Self::AnonymousCaller => OriginClass::Anonymous,
            Self::Number | Self::Patched | Self::NoStub | Self::NoCall => OriginClass::Mismatch,
        }
    }
}

/// The place that a call came from, and what is wrong with it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    pub class: OriginClass,
    /// The path of the file that holds the code, `[vdso]` or `[anonymous]`.
    pub object: Vec<u8>,
    /// Where in `object` the call returns to. In anonymous memory, the address.
    pub offset: u64,
    pub flaw: Option<OriginFlaw>,
    /// The number that the stub should have issued, if it issued another.
    pub expected: Option<u32>,
    /// The return address on the user stack, if that is what is wrong.
    pub caller: Option<u64>,
}
