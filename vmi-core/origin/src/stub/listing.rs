//! A stretch of code as instructions. An instruction's address is its place in the stretch.

use iced_x86::{
    Decoder, DecoderOptions, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind,
    Register,
};

/// After this many bytes, decoding that began inside an instruction or inside data has reached the
/// true instruction boundaries.
const RUN_UP: u64 = 256;

/// Decoded instructions, in order.
pub struct Listing {
    pub instructions: Vec<Instruction>,
    pub wide: bool,
}

/// A decoder of 64-bit code if `wide`, and else of 32-bit code.
pub fn decoder(code: &[u8], wide: bool) -> Decoder<'_> {
    Decoder::new(if wide { 64 } else { 32 }, code, DecoderOptions::NONE)
}

impl Listing {
    /// Decodes a stretch of code from its start.
    pub fn decode(code: &[u8], wide: bool) -> Self {
        let (mut decoder, mut instructions, mut at) = (decoder(code, wide), Vec::new(), 0);
        while at < code.len() {
            // An odd number of zeros between two sections would swallow the first instruction.
            if code[at..].starts_with(&[0, 0]) {
                at += code[at..].iter().take_while(|&&byte| byte == 0).count();
            }
            decoder.set_ip(at as u64);
            if decoder.set_position(at).is_err() || !decoder.can_decode() {
                break;
            }
            instructions.push(decoder.decode());
            at = decoder.position();
        }
        Self { instructions, wide }
    }

    /// The index of the instruction that starts at `address`.
    pub fn starting_at(&self, address: u64) -> Option<usize> {
        self.instructions.binary_search_by_key(&address, Instruction::ip).ok()
    }

    /// The index of the instruction that ends at `address`.
    pub fn ending_at(&self, address: u64) -> Option<usize> {
        self.instructions.binary_search_by_key(&address, Instruction::next_ip).ok()
    }

    /// Whether enough valid code leads up to `address` to trust where its instructions begin.
    pub fn is_sound_before(&self, address: u64) -> bool {
        let near = |it: &&Instruction| it.ip() < address && it.ip() + RUN_UP >= address;
        address >= 2 * RUN_UP && !self.instructions.iter().filter(near).any(Instruction::is_invalid)
    }

    /// The instruction that a direct jump or call leads to, if it is in the listing.
    pub fn target(&self, instruction: &Instruction) -> Option<usize> {
        let direct = matches!(instruction.op0_kind(), OpKind::NearBranch32 | OpKind::NearBranch64);
        direct.then(|| self.starting_at(instruction.near_branch_target()))?
    }
}

/// The whole register that an operand is, if it has 32 bits or more.
pub fn register(instruction: &Instruction, operand: u32) -> Option<Register> {
    let register = instruction.op_register(operand);
    let is_one =
        operand < instruction.op_count() && instruction.op_kind(operand) == OpKind::Register;
    (is_one && (register.is_gpr32() || register.is_gpr64())).then(|| register.full_register())
}

/// Whether an instruction does nothing, as padding does.
pub fn is_nop(instruction: &Instruction) -> bool {
    // Assemblers pad 32-bit code with `lea esi, [esi]` and its like.
    let moves_nothing = instruction.mnemonic() == Mnemonic::Lea
        && instruction.memory_base() == instruction.op0_register()
        && instruction.memory_index() == Register::None
        && instruction.memory_displacement64() == 0;
    moves_nothing || instruction.mnemonic() == Mnemonic::Nop
}

/// Whether an instruction may change any part of a register.
pub fn writes(instruction: &Instruction, whole: Register) -> bool {
    InstructionInfoFactory::new().info(instruction).used_registers().iter().any(|used| {
        used.register().full_register() == whole
            && !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
    })
}
